#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <vector>

#include "python/src/operand.h"

namespace libpager::python {

// The leases of one operation, or of one address that was given out: one for each vbar that it
// reads. Needs the GIL, and must end on the thread that pinned it.
class Leases {
 public:
  Leases() { reads_.reserve(kUsualReads); }
  Leases(const Leases&) = delete;
  Leases& operator=(const Leases&) = delete;
  ~Leases();

  // What is added must outlive this object. Reads are numbered from 0. Given `parts`, the operation
  // touches no other bytes of the operand's tensor.
  void Add(Operand& operand, std::span<const Extent> parts = {}) {
    reads_.push_back({.operand = &operand, .parts = parts});
  }
  void Add(const Graph& graph) { reads_.push_back({.graph = &graph}); }
  void Add(const Vbar& vbar, const Routing& routing) {
    reads_.push_back({.mixture = &vbar, .routing = &routing});
  }

  // Pins every operand, on the current stream. If other threads' leases are in the way, waits
  // for them. `flags` are PAGER_PIN_*.
  void Pin(uint32_t flags);

  nb::object Resolve(size_t read, Guise guise) const {
    const Read& one = reads_[read];
    return one.operand->Resolve(one.lease, one.extents().front().first, guise);
  }
  nb::tuple BanksOf(size_t read) const {
    return reads_[read].mixture->experts().BanksOf(reads_[read].lease);
  }

  void Guess(size_t read, const Routing& routing) const {
    reads_[read].mixture->experts().Guess(routing, reads_[read].lease);
  }

  // The destructor unpins too, for exceptions, but cannot report a failure.
  void Unpin() { Check(End()); }

  // How many have been pinned and unpinned, on any thread.
  static uint64_t completed();

  size_t size() const { return reads_.size(); }

 private:
  static constexpr size_t kUsualReads = 4;

  struct Read {
    Operand* operand = nullptr;
    std::span<const Extent> parts;
    const Graph* graph = nullptr;   // Instead of an operand,
    const Vbar* mixture = nullptr;  // or these two.
    const Routing* routing = nullptr;
    pager_lease* lease = nullptr;
    bool owns_lease = false;

    std::span<const Extent> extents() const {
      return parts.empty() ? std::span(&operand->extent(), 1) : parts;
    }
  };

  pager_status PinEachVbar(uint32_t flags);
  pager_status PinFirst(std::span<Read> reads, uint32_t flags);
  pager_status PinOperands(std::span<Read> reads, uint32_t flags, bool by_range = false);
  pager_status End() noexcept;

  // An ordinary operation allocates nothing.
  std::array<std::byte, 448> buffer_;
  std::pmr::monotonic_buffer_resource arena_{buffer_.data(), buffer_.size()};
  std::pmr::vector<Read> reads_{&arena_};
  bool active_ = false;
  bool pinned_ = false;
};

}  // namespace libpager::python
