#include "libpager/os/direct_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "libpager/base/error.h"

namespace libpager {
namespace {

int FlagsFor(DirectFile::Mode mode) { return mode == DirectFile::Mode::kRead ? O_RDONLY : O_RDWR; }

}  // namespace

DirectFile::DirectFile(std::shared_ptr<const File> file, OnRefusal on_refusal, Mode mode)
    : file_(std::move(file)),
      on_refusal_(std::move(on_refusal)),
      buffered_(Reopen(file_->descriptor(), FlagsFor(mode))),
      direct_(Reopen(file_->descriptor(), FlagsFor(mode) | O_DIRECT)) {
  if (!direct_) Refuse();
  if (buffered_) posix_fadvise(buffered_.get(), 0, 0, POSIX_FADV_RANDOM);  // No read-ahead.
}

void DirectFile::Refuse() const {
  const std::string cause = std::generic_category().message(errno);
  if (refused_.exchange(true)) return;
  on_refusal_(Format("{} takes no direct I/O ({}), so buffered reads are used, more slowly",
                     Printable(file_->path()), cause));
}

// Some drivers' pinned memory gives EFAULT.
bool DirectFile::FallsBack() const {
  if (errno != EINVAL && errno != EFAULT && errno != EOPNOTSUPP) return false;
  Refuse();
  return true;
}

void DirectFile::ReadBlocks(Bytes offset, std::span<std::byte> out) const {
  // A file that we write was empty when it was opened.
  const Bytes needed =
      offset < file_->size() ? std::min<Bytes>(out.size(), file_->size() - offset) : out.size();
  Bytes done = 0;
  file_->Guarded([&] {
    while (done < needed && done % kBlock == 0 && !refused_) {
      const ssize_t count = pread(direct_.get(), out.data() + done, out.size() - done,
                                  static_cast<off_t>(offset + done));
      if (count == 0) break;  // The buffered read says why.
      if (count < 0 && errno != EINTR && !FallsBack()) FailTo("read", file_->path());
      done += std::max<ssize_t>(count, 0);
    }
  });
  if (done >= needed) return;
  ReadIntoCache(offset + done, out.subspan(done, needed - done));
  file_->DropBlocksFromCache(offset, out.size());
}

void DirectFile::WriteBlocks(Bytes offset, std::span<const std::byte> blocks) const {
  bool cached = false;
  for (Bytes done = 0; done < blocks.size();) {
    cached = refused_ || done % kBlock != 0;
    const ssize_t count = pwrite((cached ? buffered_ : direct_).get(), blocks.data() + done,
                                 blocks.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR && (cached || !FallsBack())) FailTo("write", file_->path());
    done += std::max<ssize_t>(count, 0);
  }
  if (!cached) return;
  file_->Flush();
  file_->DropBlocksFromCache(offset, blocks.size());
}

void DirectFile::Read(Bytes offset, std::span<std::byte> out, std::span<std::byte> bounce) const {
  while (!out.empty()) {
    const Bytes skew = offset % kBlock;
    const Bytes bytes = std::min(out.size(), bounce.size() - skew);
    ReadBlocks(offset - skew, bounce.first(RoundUp(skew + bytes, kBlock)));
    std::memcpy(out.data(), bounce.data() + skew, bytes);
    offset += bytes;
    out = out.subspan(bytes);
  }
}

void DirectFile::ReadIntoCache(Bytes offset, std::span<std::byte> out) const {
  buffered_ ? file_->ReadThrough(buffered_, offset, out) : file_->Read(offset, out);
}

}  // namespace libpager
