#pragma once

#include <absl/container/inlined_vector.h>

#include "libpager/paging/graph_footprint.h"
#include "libpager/source/overlays.h"

namespace libpager {

struct Lease;

enum class Access { kRead, kRows, kWrite, kGraph, kExperts };

// Whoever has granted a lease, and so ends it.
class Lessor {
 public:
  // Sets the lease's `lessor` to null once it has ended.
  virtual void Unpin(Lease& lease, const std::optional<Event>& after) = 0;
  virtual Log& log() const = 0;

 protected:
  ~Lessor() = default;
};

// One pin, filled in by its Vbar. It unpins when it is destroyed; if that fails, its memory stays
// pinned for good.
struct Lease {
  struct Span {
    TensorId tensor;
    Bytes offset;
    Bytes bytes;
    Address address;  // Of the tensor's first byte.
  };

  Lease() = default;
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  bool is_held() const { return lessor != nullptr; }
  bool changes_memory() const { return access == Access::kWrite || access == Access::kGraph; }
  std::string_view Name(const Manifest& manifest) const;
  Address AddressOf(TensorId tensor) const;
  Address AddressOf(const Segment& segment, const Layout& layout) const {
    return AddressOf(segment.tensor) - layout.Offset(segment.tensor) + segment.vbar_offset;
  }
  std::vector<PageId> DistinctPages() const;
  // Those that its spans reach into, in order. The end of a tensor comes with its zeroed tail.
  std::vector<const Segment*> Segments(const Manifest& manifest, const Layout& layout) const;

  // Does nothing if it is not held. It may have ended although this throws.
  void Unpin(const std::optional<Event>& after = {});

  Lessor* lessor = nullptr;
  std::optional<Stream> stream;
  Access access = Access::kRead;
  bool whole_weights = true;  // Ranges take no part in the cycle.
  bool in_place = false;

  absl::InlinedVector<Span, 4> spans;  // By tensor.
  absl::InlinedVector<WeightId, 4> weights;
  absl::InlinedVector<PageRange, 4> pages;  // None if it is read in place.
  std::optional<uint64_t> first_ticket;
  std::vector<Overlay> overlays;
  std::vector<FileGuard::Pass> passes;              // If its work reads the files themselves.
  std::shared_ptr<const GraphFootprint> footprint;  // Of a graph, or an expert cache's bank.
  uint32_t first_slot = 0;                          // Those of that bank which it shows.
  uint32_t slot_count = 0;
  FencePtr guess_end;  // Of a fetch into the bank that runs beside the lease, and may outlast it.
};

}  // namespace libpager
