#pragma once

#include "libpager/base/units.h"
#include "libpager/preload/runtime.h"

namespace libpager::preload {

// The device time of the work that is queued on a stream between Start and Stop. The stream's
// context must be current.
class Stopwatch {
 public:
  Stopwatch(const Runtime& runtime, StreamHandle stream);
  ~Stopwatch();
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

  void Start() { Record(events_[0]); }
  void Stop() { Record(events_[1]); }
  // Waits for that work. Nothing if that takes too long, or anything has failed.
  std::optional<Seconds> Read(Seconds patience) const;

 private:
  void Record(EventHandle event);

  const Runtime& runtime_;
  const StreamHandle stream_;
  std::array<EventHandle, 2> events_{};
  bool works_ = true;
};

}  // namespace libpager::preload
