#pragma once

#include <vector>

#include "libpager/device/device.h"

namespace libpager {

// Points in streams whose times the device notes. Their events are reused. Not thread-safe.
class Timers {
 public:
  explicit Timers(Device& device) : device_(device) {}
  ~Timers() {
    for (const Event event : events_) device_.DestroyEvent(event);
  }
  Timers(const Timers&) = delete;
  Timers& operator=(const Timers&) = delete;

  void Mark(size_t index, Stream stream) {
    while (events_.size() <= index) {
      // First, so that a throw cannot lose the event.
      if (events_.size() == events_.capacity()) events_.reserve(2 * index + 1);
      events_.push_back(device_.CreateTimer());
    }
    device_.Record(events_[index], stream);
  }

  bool IsReached(size_t index) const { return device_.Query(events_[index]); }
  Seconds Between(size_t start, size_t end) const {
    return device_.Elapsed(events_[start], events_[end]);
  }

 private:
  Device& device_;
  std::vector<Event> events_;
};

}  // namespace libpager
