#pragma once

#include "libpager/host/pinning_budget.h"
#include "libpager/preload/address_map.h"
#include "libpager/preload/gate.h"
#include "libpager/preload/report.h"

namespace libpager::preload {

// What the shim has once in a process, whatever devices the program uses.
struct Shared {
  explicit Shared(std::function<Result()> drain)
      : pinning(WithEnvironment({}).pinning_budget, ReadHostMemory()),
        gate(std::move(drain), settings.patience) {}

  const Settings settings = ReadSettings();
  Log log;
  Report report{log};
  PinningBudget pinning;
  Gate gate;

  // Guards what follows, and each card with its blocks. It is taken before the gate, and after a
  // pager's or an allocator's lock.
  Mutex mutex;
  AddressMap addresses;
  std::map<MemoryHandle, Block*> handles;
};

}  // namespace libpager::preload
