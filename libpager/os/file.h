#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "libpager/os/file_io.h"

namespace libpager {

class FileGuard;

// A regular file, open for reading, that gives the bytes that it had when it was opened, or throws.
// Renaming, replacing or deleting it is no change: we still hold the old one. Thread-safe.
class File {
 public:
  explicit File(const std::string& path);
  // One that nobody else can reach, and which so needs no guard.
  File(Descriptor descriptor, std::string path);

  // The same file, with a guard of this process.
  std::shared_ptr<const File> OpenAgain() const;

  const std::string& path() const { return path_; }
  Bytes size() const { return opened_.size; }
  const Descriptor& descriptor() const { return *descriptor_; }
  FileGuard* guard() const { return guard_.get(); }
  const FileStamp& stamp() const { return opened_; }

  // Fills all of `out`, or throws.
  void Read(Bytes offset, std::span<std::byte> out) const {
    ReadThrough(*descriptor_, offset, out);
  }
  void ReadThrough(const Descriptor& same_file, Bytes offset, std::span<std::byte> out) const;
  // Calls `read`, which reads it in some other way, and throws if that may have met changed bytes.
  void Guarded(absl::FunctionRef<void()> read) const;

  // Waits until what others wrote to it is on the disk.
  void Flush() const { FlushToDisk(*descriptor_, path_); }

  // Throws PAGER_ERROR_FILE_CHANGED if the contents may have changed since it was opened.
  void CheckUnchanged() const;

  // Equal for those who opened the same file, with no change in between.
  const void* contents() const { return guard_ ? static_cast<const void*>(guard_.get()) : this; }
  bool HasContentsOf(const File& other) const { return contents() == other.contents(); }

 private:
  const std::string path_;
  const std::shared_ptr<const Descriptor> descriptor_;
  std::shared_ptr<FileGuard> guard_;
  FileStamp opened_{};
};

}  // namespace libpager
