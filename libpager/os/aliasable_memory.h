#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "libpager/base/units.h"
#include "libpager/os/descriptor.h"

namespace libpager {

// Memory whose slices can each be mapped at several reserved addresses. Thread-safe.
class AliasableMemory {
 public:
  // Null where the system cannot map into a reservation.
  static std::unique_ptr<AliasableMemory> Create();

  virtual ~AliasableMemory() = default;

  // Addresses with nothing behind them, until ReleaseAddresses. Touching one is a fault.
  virtual std::byte* Reserve(Bytes bytes) const = 0;

  virtual void Allocate(Bytes offset, Bytes bytes) const = 0;
  virtual void Free(Bytes offset, Bytes bytes) const = 0;
  virtual void Map(std::byte* address, Bytes offset, Bytes bytes) const = 0;
  virtual void Unmap(std::byte* address, Bytes bytes) const = 0;

  // A copy that nobody can change, for other processes to map.
  virtual Descriptor Export(std::span<const std::byte> bytes) const = 0;
  // To read. Throws unless it is such a copy, of that size.
  virtual void MapExported(std::byte* address, const Descriptor& exported, Bytes bytes) const = 0;
};

}  // namespace libpager
