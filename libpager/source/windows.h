#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "libpager/model/manifest.h"
#include "libpager/os/mapping.h"
#include "libpager/source/link.h"
#include "libpager/source/pinning_budget.h"

namespace libpager {

// A run of whole tensors in a file, mapped and registered with the driver so that the device copies
// straight from the page cache. Each has its own mapping, so no copy ever spans two registrations.
struct Window {
  enum class State { kPending, kRegistered, kRefused };

  std::shared_ptr<const File> file;
  Bytes offset = 0;
  Bytes bytes = 0;
  WeightId first_weight = 0;

  std::atomic<State> state = State::kPending;
  std::unique_ptr<FileMapping> mapping;  // These two are set before the state is kRegistered.
  Address address = 0;

  std::byte* At(Bytes file_offset) const { return mapping->data() + (file_offset - offset); }
};

// The windows of one model. Threads register them in their order of use. Thread-safe.
class FileWindows {
 public:
  FileWindows(const Manifest& manifest, Link& link, PinningBudget& budget);
  ~FileWindows();

  void Start();
  // Waits for the registrations in progress, and refuses the rest.
  void Stop();

  // Null if the tensor is not in a file, or the device registers none.
  Window* Of(TensorId tensor) const { return window_of_[tensor]; }

  // Waits for the window's turn, which it moves to the front. Returns whether it is registered.
  bool Await(Window& window);

  // The bytes that are registered or will be.
  Bytes pinned_bytes() const { return pinned_bytes_; }

 private:
  void Cut(const Manifest& manifest);
  void RegisterQueued();
  void Register(Window& window);
  void Refuse(Window& window);
  void WaitFor(const std::function<bool()>& condition);

  Link& link_;
  PinningBudget& budget_;
  std::deque<Window> windows_;
  std::vector<Window*> window_of_;
  std::atomic<Bytes> pinned_bytes_ = 0;
  std::atomic<bool> warned_ = false;
  std::atomic<int> registering_ = 0;

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Window*> queue_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_;
};

}  // namespace libpager
