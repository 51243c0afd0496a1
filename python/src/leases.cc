#include "python/src/leases.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <span>
#include <string>

namespace libpager::python {
namespace {

// The pager never waits for a lease, since it cannot know that the lease will end. Here each lasts
// for one operation or one call, so a thread can wait for those of the threads that do not wait.
// The GIL guards the plain counts.
size_t active_operations = 0;  // Pinning or pinned.
size_t stuck_operations = 0;   // Of waiting threads.
thread_local size_t active_on_this_thread = 0;
uint64_t completed_operations = 0;
size_t waiting_threads = 0;

std::mutex wakeup_mutex;
std::condition_variable wakeup;
std::atomic<uint32_t> wakeups = 0;

// The thread that holds a lease may itself be waiting for this one, in some other way.
constexpr std::chrono::seconds kLongestWait{60};

bool WaitForAnOperationToEnd() {
  const uint32_t seen = wakeups.load();
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  while (wakeups.load() == seen) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    ++waiting_threads;
    stuck_operations += active_on_this_thread;
    {
      const nb::gil_scoped_release released;
      std::unique_lock lock(wakeup_mutex);
      wakeup.wait_for(lock, std::chrono::milliseconds(100), [&] { return wakeups.load() != seen; });
    }
    stuck_operations -= active_on_this_thread;
    --waiting_threads;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  return true;
}

}  // namespace

Leases::~Leases() { End(); }

uint64_t Leases::completed() { return completed_operations; }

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
    if (status != PAGER_ERROR_BUSY) Raise(status, message.c_str());
    if (completed_operations != completed_before) continue;
    const bool others_run = active_operations > stuck_operations + active_on_this_thread;
    if (!others_run || !WaitForAnOperationToEnd()) Raise(status, message.c_str());
  }
}

pager_status Leases::PinEachVbar(uint32_t flags) {
  for (size_t first = 0; first < reads_.size(); ++first) {
    Read& read = reads_[first];
    if (read.lease != nullptr) continue;
    const pager_status status = PinFirst(std::span(reads_).subspan(first), flags);
    if (status != PAGER_OK) return status;
    read.owns_lease = true;
  }
  return PAGER_OK;
}

pager_status Leases::PinFirst(std::span<Read> reads, uint32_t flags) {
  Read& read = reads.front();
  if (read.operand != nullptr) return PinOperands(reads, flags);
  if (read.graph != nullptr) return read.graph->Pin(read.lease);
  return read.mixture->experts().Pin(*read.routing, read.mixture->CurrentStream(), read.lease);
}

// Those that share a vbar with the first, in one lease.
pager_status Leases::PinOperands(std::span<Read> reads, uint32_t flags, bool by_range) {
  const Vbar& vbar = reads[0].operand->vbar();
  const auto shares_vbar = [&](const Read& read) { return &read.operand->vbar() == &vbar; };
  by_range =
      by_range || flags == PAGER_PIN_WRITE || std::ranges::any_of(reads, [&](const Read& read) {
        return shares_vbar(read) && read.operand->routed();
      });
  std::pmr::vector<uint32_t> weights(&arena_);
  std::pmr::vector<pager_range> ranges(&arena_);
  weights.reserve(reads.size());
  for (const Read& read : reads) {
    if (!shares_vbar(read)) continue;
    const Operand& operand = *read.operand;
    if (by_range) {
      for (const Extent& extent : read.extents()) operand.pieces().AddRanges(extent, ranges);
    } else if (std::ranges::find(weights, operand.weight()) == weights.end()) {
      weights.push_back(operand.weight());
    }
  }

  void* stream = vbar.CurrentStream();
  pager_lease* lease = nullptr;
  const pager_status status = WithoutGil([&] {
    return by_range
               ? pager_pin_ranges(vbar.get(), ranges.data(), ranges.size(), stream, flags, &lease)
               : pager_pin(vbar.get(), weights.data(), weights.size(), stream, flags, &lease);
  });
  // An edited tensor outlives its file, though the rest of its weight may not.
  if (status == PAGER_ERROR_FILE_CHANGED && !by_range) return PinOperands(reads, flags, true);
  for (Read& read : reads) {
    if (shares_vbar(read)) read.lease = lease;
  }
  return status;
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
    read.lease = nullptr;
    read.owns_lease = false;
  }

  if (pinned_) ++completed_operations;
  active_ = pinned_ = false;
  --active_operations;
  --active_on_this_thread;
  if (waiting_threads > 0) {
    const std::scoped_lock lock(wakeup_mutex);
    ++wakeups;
    wakeup.notify_all();
  }
  return failure;
}

}  // namespace libpager::python
