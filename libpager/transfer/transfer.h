#pragma once

#include <condition_variable>

#include "libpager/device/link.h"

namespace libpager {

// The filling of a run of pages, in parts that several threads may queue. Thread-safe.
class Transfer {
 public:
  // It has one part, which is its maker's.
  Transfer(Link& link, Urgency urgency, FenceSet after, const std::string& label)
      : link_(link), urgency_(urgency), after_(std::move(after)), label_(label) {}

  Urgency urgency() const { return urgency_; }
  const FenceSet& after() const { return after_; }
  const std::string& label() const { return label_; }

  // Only before anything is queued.
  void AddAfter(const FenceSet& more) { after_.Add(more); }
  // Queues copies behind after(). If that fails, so does the transfer.
  Lane::Queued Submit(std::span<const Copy> copies);
  // Queues the decoder behind after() and `packed`, the work that writes its input.
  void Decode(const Decoding& job, FenceSet packed);
  // Makes this the one part of `decoding`, which decodes what this copies. Only from its maker.
  void Feed(std::shared_ptr<Transfer> decoding, const Decoding& job) {
    fed_ = {std::move(decoding), job};
  }
  // Only from a part that is not finished.
  void AddParts(size_t parts) { parts_ += parts; }
  void FinishPart(const std::exception_ptr& error = nullptr);

  // Whether every part has been queued, or has failed. What follows is final only then.
  bool queued() const { return parts_.load(std::memory_order_acquire) == 0; }
  void WaitUntilQueued();
  FenceSet fences() const;
  bool failed() const;
  void ThrowIfFailed() const;

 private:
  void Note(const Lane::Queued& queued);

  Link& link_;
  const Urgency urgency_;
  FenceSet after_;
  const std::string label_;
  std::pair<std::shared_ptr<Transfer>, Decoding> fed_;

  mutable Mutex mutex_;
  std::condition_variable_any finished_;
  std::atomic<size_t> parts_ = 1;
  std::atomic<bool> ordered_ = false;
  FenceSet fences_ ABSL_GUARDED_BY(mutex_);
  std::exception_ptr error_ ABSL_GUARDED_BY(mutex_);
};

using TransferPtr = std::shared_ptr<Transfer>;

}  // namespace libpager
