#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "libpager/os/descriptor.h"

namespace libpager {

// Which file it is, and when it was last changed.
struct FileStamp {
  Bytes size;
  int64_t modified_ns;
  int64_t changed_ns;  // Nobody can set this one back, but a new name or mode moves it too.
  uint64_t volume;
  uint64_t inode;

  auto operator<=>(const FileStamp&) const = default;
};

// Nothing unless it is a regular file, and open for reading.
std::optional<FileStamp> StampOfReadable(const Descriptor& file);

// A regular file, open for reading, that remembers how it was when it was opened. Thread-safe.
class File {
 public:
  explicit File(std::string path);

  const std::string& path() const { return path_; }
  Bytes size() const { return opened_.size; }
  int descriptor() const { return descriptor_.get(); }
  const FileStamp& stamp() const { return opened_; }

  // Fills all of `out`, or throws.
  void Read(Bytes offset, std::span<std::byte> out) const { ReadThrough(descriptor_, offset, out); }
  void ReadThrough(const Descriptor& same_file, Bytes offset, std::span<std::byte> out) const;

  // Waits until what others wrote to it is on the disk.
  void Flush() const;
  // Asks the kernel to forget these bytes, and a little before them. It keeps what is in use.
  void DropFromCache(Bytes offset, Bytes bytes) const noexcept;
  // The same for the system's pages that cover them, if they came in with no read-ahead.
  void DropBlocksFromCache(Bytes offset, Bytes bytes) const noexcept;

  // Throws PAGER_ERROR_FILE_CHANGED if the contents may have changed since it was opened. Renaming,
  // replacing or deleting the file is no change: we still hold the old one.
  void CheckUnchanged() const;

  // Whether both opened the same file, with no change in between.
  bool HasContentsOf(const File& other) const { return opened_ == other.opened_; }

 private:
  FileStamp ReadStamp() const;

  const std::string path_;
  const Descriptor descriptor_;
  FileStamp opened_{};
};

}  // namespace libpager
