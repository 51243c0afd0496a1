#include "libpager/os/file.h"

#include "libpager/base/error.h"
#include "libpager/os/file_guard.h"

namespace libpager {
namespace {

Descriptor Opened(Descriptor file, const std::string& path) {
  if (!file) FailTo("open", path);
  return file;
}

}  // namespace

File::File(const std::string& path) : File(OpenToRead(path), path) {
  guard_ = FileGuard::Of(descriptor_, path_);
  opened_ = StampOf(*descriptor_, path_);  // The guard may have waited for a writer.
}

File::File(Descriptor descriptor, std::string path)
    : path_(std::move(path)),
      descriptor_(std::make_shared<Descriptor>(Opened(std::move(descriptor), path_))),
      opened_(StampOf(*descriptor_, path_)) {}

std::shared_ptr<const File> File::OpenAgain() const {
  auto again = std::make_shared<File>(Reopen(descriptor(), FileAccess::kRead), path_);
  again->guard_ = FileGuard::Of(again->descriptor_, path_);
  CheckUnchanged();
  return again;
}

void File::Guarded(absl::FunctionRef<void()> read) const {
  if (guard_ == nullptr) return read();
  {
    const FileGuard::Pass pass = guard_->is_inherited() ? nullptr : guard_->Enter();
    const bool keeps_writers_out = pass != nullptr && guard_->is_leased();
    read();
    if (keeps_writers_out) return;
  }
  guard_->Check();
}

void File::ReadThrough(const Descriptor& same_file, Bytes offset, std::span<std::byte> out) const {
  Bytes done = 0;
  Guarded([&] { done = ReadAt(same_file, offset, out, path_); });
  if (done == out.size()) return;
  CheckUnchanged();
  Fail(PAGER_ERROR_BAD_FILE, "{} is truncated: it has {} bytes, and {} are needed",
       Printable(path_), size(), offset + out.size());
}

void File::CheckUnchanged() const {
  if (guard_ != nullptr) guard_->Vouch();
}

}  // namespace libpager
