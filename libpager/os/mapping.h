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
  enum class Access { kRead, kReadAndWrite };

  // Private, and aligned as direct I/O needs. Throws PAGER_ERROR_OUT_OF_MEMORY.
  explicit MappedRegion(Bytes bytes);
  // A shared view of part of a file. Throws PAGER_ERROR_IO, with "cannot map" and `what`.
  MappedRegion(int descriptor, Access access, Bytes offset, Bytes bytes, std::string_view what);

  std::byte* data() const { return data_.get(); }
  std::span<std::byte> span() const { return {data(), bytes_}; }

 private:
  std::shared_ptr<std::byte> data_;  // Owns Boost's region, whose header is slow to compile.
  Bytes bytes_;
};

// Private memory that is all there, in large pages where it can be. A forked child does not get it,
// since the kernel would have to copy what is pinned.
class PinnableRegion : public MappedRegion {
 public:
  explicit PinnableRegion(Bytes bytes);
};

// A shared, read-only view of part of a file, for a device to read. The CPU must not: it would get
// SIGBUS if the file were cut.
class FileMapping : public MappedRegion {
 public:
  // `offset` is a multiple of the system's page size.
  FileMapping(const File& file, Bytes offset, Bytes bytes);

  // Brings a part into the page cache and the page table, where the kernel can.
  void Populate(Bytes offset, Bytes bytes) const;

  // How much of it is in the page cache, less what is still being read.
  Bytes CachedBytes() const;
};

// Addresses with nothing behind them. Touching one is a fault.
std::byte* ReserveAddresses(Bytes bytes);
// Addresses with private memory behind them.
std::byte* AllocateMemory(Bytes bytes);
void ReleaseAddresses(std::byte* addresses, Bytes bytes) noexcept;

// Memory whose slices can each be mapped at several reserved addresses.
class AliasableMemory {
 public:
  AliasableMemory();

  void Allocate(Bytes offset, Bytes bytes) const;
  void Free(Bytes offset, Bytes bytes) const;
  void Map(std::byte* address, Bytes offset, Bytes bytes) const;
  static void Unmap(std::byte* address, Bytes bytes);

 private:
  const Descriptor descriptor_;
};

// At reserved addresses, to read. Throws unless it is constant memory of that size.
void MapConstantMemory(std::byte* address, const Descriptor& memory, Bytes bytes);

}  // namespace libpager
