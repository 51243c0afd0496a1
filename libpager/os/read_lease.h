#pragma once

#include <functional>
#include <memory>

#include "libpager/base/units.h"
#include "libpager/os/descriptor.h"

namespace libpager {

// Keeps writers out of a file while it is held. Linux makes them wait, until it is released or
// BreakTime() has passed. Windows refuses them, so that there it never breaks.
class ReadLease {
 public:
  enum class Outcome { kGranted, kHasWriter, kUnavailable };

  // `on_signal` is called on a thread of ours when any lease may be breaking, and may be called
  // once more after the destructor. It must not throw. The file must outlive the lease.
  static std::unique_ptr<ReadLease> For(const Descriptor& file, std::function<void()> on_signal);

  static Seconds BreakTime();

  virtual ~ReadLease() = default;

  virtual Outcome Take() = 0;
  // Whether a writer waits, or has stopped waiting.
  virtual bool IsBreaking() const = 0;
  // Returns false if the system had taken it away.
  virtual bool Release() = 0;
};

}  // namespace libpager
