// The process's one driver: its first settings, its lock, and what becomes of it in a fork.
#include <bit>

#include "tests/sim/environment.h"
#include "tests/sim/state.h"
#include "tests/sim/system.h"

namespace libpager::sim {
namespace {

// Neither is ever destroyed, since the program may call us from its own static destructors.
std::mutex& TheLock() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}
constinit Driver* driver = nullptr;

// As with the real driver, a child cannot use what its parent initialized.
void EnterChild() {
  if (driver != nullptr) driver->forked = driver->initialized;
  TheLock().unlock();
}

[[maybe_unused]] const bool kWatchesForks = [] {
  WatchForks([] { TheLock().lock(); }, [] { TheLock().unlock(); }, EnterChild);
  return true;
}();

}  // namespace

LockedDriver::LockedDriver() {
  TheLock().lock();
  if (driver == nullptr) driver = new Driver(ConfigFromEnvironment(), TheLock(), nullptr);
}

LockedDriver::~LockedDriver() { TheLock().unlock(); }

Driver& LockedDriver::operator*() const { return *driver; }

bool LockedDriver::Replace(const Config& config) {
  if (config.devices < 0 || config.devices > kMaxDevices) return false;
  if (!std::has_single_bit(config.granularity)) return false;
  Resources live = driver->Count();
  live.abandoned = 0;
  if (live != Resources{}) return false;
  const std::unique_ptr<Driver> previous(driver);
  driver = new Driver(config, TheLock(), previous.get());
  return true;
}

}  // namespace libpager::sim
