#include "python/src/leases.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <string>

namespace libpager::python {
namespace {

// The pager never waits for a lease, since it cannot know that the lease will end. Here each lasts
// for one operation, so a thread that holds none can wait. The GIL guards the plain counts.
size_t active_operations = 0;  // Pinning or pinned.
thread_local size_t active_on_this_thread = 0;
uint64_t completed_operations = 0;
size_t waiting_threads = 0;
std::atomic<uint32_t> wakeups = 0;

void WaitForAnOperationToEnd() {
  const uint32_t seen = wakeups.load();
  ++waiting_threads;
  {
    const nb::gil_scoped_release released;
    wakeups.wait(seen);
  }
  --waiting_threads;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace

Leases::~Leases() { End(); }

void Leases::Pin(uint32_t flags) {
  while (true) {
    const uint64_t completed_before = completed_operations;
    active_ = true;
    ++active_operations;
    ++active_on_this_thread;
    const pager_status status = PinEachVbar(flags);
    pinned_ = status == PAGER_OK;
    if (pinned_) return;

    const std::string message = pager_error_message();
    End();
    if (status != PAGER_ERROR_BUSY || active_on_this_thread > 0) Raise(status, message.c_str());
    if (completed_operations != completed_before) continue;
    if (active_operations == 0) Raise(status, message.c_str());
    WaitForAnOperationToEnd();
  }
}

pager_status Leases::PinEachVbar(uint32_t flags) {
  std::pmr::vector<uint32_t> weights(&arena_);
  weights.reserve(reads_.size());
  for (size_t first = 0; first < reads_.size(); ++first) {
    if (reads_[first].lease != nullptr) continue;
    const Vbar& vbar = reads_[first].operand->vbar();
    const std::span<Read> rest = std::span(reads_).subspan(first);
    weights.clear();
    for (const Read& read : rest) {
      const uint32_t weight = read.operand->weight();
      if (&read.operand->vbar() == &vbar && std::ranges::find(weights, weight) == weights.end()) {
        weights.push_back(weight);
      }
    }

    void* stream = vbar.CurrentStream();
    pager_lease* lease = nullptr;
    const pager_status status = WithoutGil([&] {
      return pager_pin(vbar.get(), weights.data(), weights.size(), stream, flags, &lease);
    });
    if (status != PAGER_OK) return status;
    reads_[first].owns_lease = true;
    for (Read& read : rest) {
      if (&read.operand->vbar() == &vbar) read.lease = lease;
    }
  }
  return PAGER_OK;
}

pager_status Leases::End() noexcept {
  if (!active_) return PAGER_OK;
  pager_status failure = PAGER_OK;
  for (Read& read : reads_) {
    if (read.owns_lease) {
      pager_status status = pager_unpin(read.lease);
      // The lease is still held, and nothing could end it later.
      if (status != PAGER_OK && status != PAGER_ERROR_DEVICE_LOST &&
          status != PAGER_ERROR_WRONG_BYTES) {
        status = pager_unpin(read.lease);
      }
      if (status != PAGER_OK) failure = status;
    }
    read = {.operand = read.operand};
  }

  if (pinned_) ++completed_operations;
  active_ = pinned_ = false;
  --active_operations;
  --active_on_this_thread;
  if (waiting_threads > 0) {
    ++wakeups;
    wakeups.notify_all();
  }
  return failure;
}

}  // namespace libpager::python
