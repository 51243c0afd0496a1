// How a host budget is divided. The pager follows these rules, and a forecast must know them.
#pragma once

#include <span>
#include <vector>

#include "libpager/base/units.h"

namespace libpager {

// When nobody sets one, and this much RAM is available beside the device's own memory.
Bytes AutomaticHostBudget(Bytes available);

// The RAM that an automatic host budget leaves to a device whose memory is RAM. On a GPU,
// activations and caches take what the models leave of the budget.
inline Bytes RamForDevice(bool is_unified, Bytes budget, Bytes models) {
  return is_unified || budget < models ? budget : models;
}

// The buffers of the threads that read for the device, which are set aside first.
struct Staging {
  static constexpr unsigned kMostThreads = 17;

  explicit Staging(Bytes host_budget);

  Bytes bytes() const { return kMostThreads * (2 * chunk + bounce); }

  Bytes chunk;   // A thread has two that the device copies from,
  Bytes bounce;  // and one of these to read a disk's whole blocks into.
};

// What is left of a host budget for the models' bytes.
Bytes HostRoom(Bytes host_budget, const Staging& staging);
inline Bytes HostRoom(Bytes host_budget) { return HostRoom(host_budget, Staging(host_budget)); }

// The part of `room` that pages from disk pass through. None if it holds all that streams.
Bytes ReadAheadBytes(Bytes room, Bytes streamed, Bytes largest_page);

struct HostCandidate {
  Bytes bytes = 0;
  bool kept = false;
};

// Chooses which of a step's streamed pages stay in `room`, so that the disk has even work all
// through the step. Those that are `kept` already stay so, unless that makes it much less even.
void SpreadKeptPages(std::span<HostCandidate> pages, Bytes room);

// `whole` times `part` out of `all`.
Bytes Portion(Bytes whole, Bytes part, Bytes all);

}  // namespace libpager
