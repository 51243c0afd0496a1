#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "libpager/os/file.h"
#include "libpager/os/mapping.h"

namespace libpager {

// A file that leaves nothing in the page cache unless it is asked to. Where direct I/O is refused,
// it goes through the cache and cleans up behind itself. Thread-safe.
class DirectFile {
 public:
  using OnRefusal = std::function<void(const std::string& message)>;

  DirectFile(std::shared_ptr<const File> file, OnRefusal on_refusal,
             FileAccess access = FileAccess::kRead);

  const std::shared_ptr<const File>& file() const { return file_; }

  // Of whole blocks. The last of a file may be cut short.
  void ReadBlocks(Bytes offset, std::span<std::byte> out) const;
  void WriteBlocks(Bytes offset, std::span<const std::byte> blocks) const;

  // Of any bytes. `bounce` is of whole blocks.
  void Read(Bytes offset, std::span<std::byte> out, std::span<std::byte> bounce) const;

  // Leaves these bytes in the page cache, and none that follow them.
  void ReadIntoCache(Bytes offset, std::span<std::byte> out) const;

 private:
  void Refuse() const;

  const std::shared_ptr<const File> file_;
  const OnRefusal on_refusal_;
  const Descriptor buffered_;
  const Descriptor direct_;
  mutable std::atomic<bool> refused_ = false;
};

// Memory that direct I/O can use.
using BlockBuffer = MappedRegion;

}  // namespace libpager
