#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <exception>
#include <span>

#include "libpager/device/fence.h"
#include "libpager/device/trace.h"
#include "libpager/os/clock.h"

namespace libpager {

struct Copy {
  Address device;
  std::byte* host;  // Pinned.
  Bytes bytes;
  const void* allocation = nullptr;  // Of the host side, if others may be merged with it.
};

// A packed page, and the page that it decodes to.
struct Decoding : CodecJob {
  std::byte* tally =
      nullptr;  // Pinned. With it, the page is only compared, and the result put here.
};

// The transfer that has gone longest without finishing, although nothing holds it back.
struct Stall {
  Seconds time{};
  std::string what;
};

// One of our copy streams, and a watch on the copies in it. Thread-safe.
class Lane {
 public:
  enum class Direction { kUpload, kDownload, kDecode };

  // An error can come after some copies were queued, so there may be a fence beside it.
  struct Queued {
    FencePtr fence;
    std::exception_ptr error;
  };

  Lane(std::string name, Direction direction, Device& device, EventPool& events, Trace* trace);

  Stream stream() const { return stream_.get(); }

  // Queues `copies`, of the weight named `label`, behind `after`.
  Queued Submit(const FenceSet& after, std::span<const Copy> copies, const std::string& label);

  Queued Decode(const FenceSet& after, const Decoding& job, const std::string& label);

  // Whatever `work` queues on the stream. Nothing watches it.
  Queued Run(const FenceSet& after, absl::FunctionRef<void()> work);

  // The end of the copies that are queued, or null.
  FencePtr Latest();

  // Forgets finished copies. Nothing if all have finished.
  std::optional<Stall> Poll();

 private:
  struct InFlight {
    FencePtr done;
    FenceSet after;
    std::string label;
    Bytes bytes = 0;
    bool decodes = false;
    std::optional<Clock::time_point> free_since;  // When we first saw nothing holding it back.
  };

  template <typename Work>
  Queued Queue(const FenceSet& after, const std::string& label, const Work& work);

  void ForgetFinished() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string name_;
  const Direction direction_;
  Device& device_;
  EventPool& events_;
  Trace* const trace_;
  const OwnedStream stream_;
  const uint64_t stream_id_ = device_.StreamId(stream_.get());
  Mutex mutex_;
  FencePtr last_awaited_ ABSL_GUARDED_BY(mutex_);
  std::deque<InFlight> in_flight_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace libpager
