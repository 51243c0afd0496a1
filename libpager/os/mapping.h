#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "libpager/base/units.h"
#include "libpager/os/file.h"

namespace libpager {

Bytes SystemPageBytes();

// Memory that stays mapped for as long as this or a copy lives.
class MappedRegion {
 public:
  // Private, and aligned as direct I/O needs. Throws PAGER_ERROR_OUT_OF_MEMORY.
  explicit MappedRegion(Bytes bytes);
  // A shared view of part of a file, from a multiple of the page size. Throws PAGER_ERROR_IO, with
  // "cannot map" and `what`.
  MappedRegion(const Descriptor& file, FileAccess access, Bytes offset, Bytes bytes,
               std::string_view what);

  std::byte* data() const { return data_.get(); }
  std::span<std::byte> span() const { return {data(), bytes_}; }

 private:
  std::shared_ptr<std::byte> data_;
  Bytes bytes_;
};

// Private memory that is all there, in large pages where it can be. A forked child does not get it,
// since the kernel would have to copy what is pinned.
class PinnableRegion : public MappedRegion {
 public:
  explicit PinnableRegion(Bytes bytes);

 private:
  void AdviseOfPinning() const;
};

// A shared, read-only view of part of a file, for a device to read. The CPU must not: it would
// crash if the file were cut.
class FileMapping : public MappedRegion {
 public:
  FileMapping(const File& file, Bytes offset, Bytes bytes);

  // Brings a part into the page cache and the page table, where the kernel can.
  void Populate(Bytes offset, Bytes bytes) const;
};

// Addresses with private memory behind them.
std::byte* AllocateMemory(Bytes bytes);
void ReleaseAddresses(std::byte* addresses, Bytes bytes) noexcept;

// Throws with LastSystemError().
[[noreturn]] void FailWithMemory(pager_status status, const char* action, Bytes bytes);

}  // namespace libpager
