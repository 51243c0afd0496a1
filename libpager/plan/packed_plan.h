#pragma once

#include "libpager/plan/plan.h"

namespace libpager {

struct PackedSizes {
  std::vector<Bytes> pages;  // 0 for one that has to stay raw.
  Bytes granularity = 0;     // Of the device's memory.
};

// Whether the page's packed bytes stay on the device, so that its fills cross no link.
inline bool IsKeptPacked(const Plan& plan, PageId page) {
  return !plan.packed.empty() && plan.packed[page].buffer != PackedPlace::kNoBuffer &&
         plan.packed[page].streamed_bytes == 0;
}

// Not if only a few pages are known to pack, as just after an edit of the rest.
inline bool IsWorthOffering(const Plan& packed, const Plan& raw) {
  return packed.streamed_bytes < raw.streamed_bytes * 97 / 100;
}

// Plans in which the ring's pages are decoded, from packed bytes that stream or that stay on the
// device. Each decodes more than the one before, and streams less. None if the cycle fits raw or
// packing saves nothing. The other arguments are MakePlan's.
std::vector<Plan> MakePackedPlans(const Manifest& manifest, const Layout& layout,
                                  const Cycle& cycle, uint32_t units, const PackedSizes& sizes,
                                  Rows rows = {}, std::span<const PageId> kept = {});

// Whether they differ only in their spare buffers, and in what streams for want of those.
bool IsRefitOf(const Plan& plan, const Plan& earlier);

// Another ring or other buffers would have most of the model loaded and packed again. So the one of
// those `plans` that is most like `present`, which is for the same cycle, gives way to that with
// more spare buffers or fewer, if it is nearly as good.
void PreferRefitted(std::span<Plan> plans, const Plan& present, const Layout& layout,
                    uint32_t units, const PackedSizes& sizes);

}  // namespace libpager
