#include "libpager/preload/stopwatch.h"

#include <thread>

namespace libpager::preload {

Stopwatch::Stopwatch(const Runtime& runtime, StreamHandle stream)
    : runtime_(runtime), stream_(stream) {
  for (EventHandle& event : events_) {
    works_ = works_ && runtime.driver().cuEventCreate(&event, 0).result == kSuccess;
  }
}

Stopwatch::~Stopwatch() {
  for (const EventHandle event : events_) {
    if (event != nullptr) gpu::Insist([&] { return runtime_.driver().cuEventDestroy(event); });
  }
}

void Stopwatch::Record(EventHandle event) {
  works_ = works_ && runtime_.driver().cuEventRecord(event, stream_).result == kSuccess;
}

std::optional<Seconds> Stopwatch::Read(Seconds patience) const {
  if (!works_) return {};
  const auto start = Clock::now();
  while (runtime_.driver().cuEventQuery(events_[1]).result == kNotReady) {
    if (Clock::now() - start > patience) return {};
    std::this_thread::yield();
  }
  float milliseconds = 0;
  if (runtime_.driver().cuEventElapsedTime(&milliseconds, events_[0], events_[1]).result !=
      kSuccess)
    return {};
  return Seconds(milliseconds / 1e3);
}

}  // namespace libpager::preload
