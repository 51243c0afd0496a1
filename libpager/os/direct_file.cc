#include "libpager/os/direct_file.h"

#include <algorithm>
#include <cstring>

#include "libpager/base/error.h"
#include "libpager/os/page_cache.h"

namespace libpager {

DirectFile::DirectFile(std::shared_ptr<const File> file, OnRefusal on_refusal, FileAccess access)
    : file_(std::move(file)),
      on_refusal_(std::move(on_refusal)),
      buffered_(Reopen(file_->descriptor(), access, Caching::kNoReadAhead)),
      direct_(Reopen(file_->descriptor(), access, Caching::kNone)) {
  if (!direct_) Refuse();
}

void DirectFile::Refuse() const {
  const std::string cause = LastSystemError();
  if (refused_.exchange(true)) return;
  on_refusal_(Format("{} takes no direct I/O ({}), so buffered reads are used, more slowly",
                     Printable(file_->path()), cause));
}

void DirectFile::ReadBlocks(Bytes offset, std::span<std::byte> out) const {
  // A file that we write was empty when it was opened.
  const Bytes needed =
      offset < file_->size() ? std::min<Bytes>(out.size(), file_->size() - offset) : out.size();
  Bytes done = 0;
  file_->Guarded([&] {
    while (done < needed && done % kDirectBlock == 0 && !refused_) {
      const std::optional<Bytes> count =
          ReadDirect(direct_, offset + done, out.subspan(done), file_->path());
      if (!count) Refuse();
      if (count.value_or(0) == 0) break;  // The buffered read says why.
      done += *count;
    }
  });
  if (done >= needed) return;
  ReadIntoCache(offset + done, out.subspan(done, needed - done));
  DropBlocksFromCache(*file_, offset, out.size());
}

void DirectFile::WriteBlocks(Bytes offset, std::span<const std::byte> blocks) const {
  Bytes done = 0;
  while (done < blocks.size() && done % kDirectBlock == 0 && !refused_) {
    const std::optional<Bytes> count =
        WriteDirect(direct_, offset + done, blocks.subspan(done), file_->path());
    if (!count) Refuse();
    if (count.value_or(0) == 0) break;
    done += *count;
  }
  if (done == blocks.size()) return;
  WriteAt(buffered_, offset + done, blocks.subspan(done), file_->path());
  file_->Flush();
  DropBlocksFromCache(*file_, offset, blocks.size());
}

void DirectFile::Read(Bytes offset, std::span<std::byte> out, std::span<std::byte> bounce) const {
  while (!out.empty()) {
    const Bytes skew = offset % kDirectBlock;
    const Bytes bytes = std::min(out.size(), bounce.size() - skew);
    ReadBlocks(offset - skew, bounce.first(RoundUp(skew + bytes, kDirectBlock)));
    std::memcpy(out.data(), bounce.data() + skew, bytes);
    offset += bytes;
    out = out.subspan(bytes);
  }
}

void DirectFile::ReadIntoCache(Bytes offset, std::span<std::byte> out) const {
  buffered_ ? file_->ReadThrough(buffered_, offset, out) : file_->Read(offset, out);
}

}  // namespace libpager
