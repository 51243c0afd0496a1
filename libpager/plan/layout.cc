#include "libpager/plan/layout.h"

#include <algorithm>
#include <bit>

namespace libpager {
namespace {

constexpr Bytes kDefaultAlignment = 512;  // What PyTorch's allocator gives, so kernels match.
constexpr Bytes kLargePage = 16 * kMiB;   // Copies of this size run at the link's full rate.
constexpr Bytes kSmallPage = 2 * kMiB;
constexpr Bytes kMostPages = 32768;  // Half of the mappings that Linux allows a process.

// A miss moves whole pages, with whatever other experts lie in them.
Bytes PageForExperts(const Manifest& manifest) {
  constexpr Bytes kPagesPerExpert = 3;
  Bytes largest = 0;
  for (const Tensor& tensor : manifest.tensors()) {
    if (manifest.weights()[tensor.weight].kind != WeightKind::kRouted) continue;
    const bool fused = tensor.shape.size() >= 3 && tensor.shape[0] > 0;
    largest = std::max(largest, tensor.bytes / (fused ? static_cast<Bytes>(tensor.shape[0]) : 1));
  }
  return std::min(kSmallPage, std::bit_floor(largest / kPagesPerExpert));
}

}  // namespace

Layout::Layout(const Manifest& manifest, Bytes page_bytes)
    : page_bytes_(page_bytes), offsets_(manifest.tensors().size()) {
  Bytes end = 0;
  for (const Weight& weight : manifest.weights()) {
    // So that fused experts straddle as few pages as they can.
    if (weight.kind == WeightKind::kRouted && weight.bytes >= 16 * page_bytes)
      end = RoundUp(end, page_bytes);
    const size_t first_segment = segments_.size();
    const auto first_placement = static_cast<uint32_t>(placements_.size());
    for (const TensorId id : weight.tensors) {
      const Tensor& tensor = manifest.tensors()[id];
      offsets_[id] = RoundUp(end, tensor.alignment != 0 ? tensor.alignment : kDefaultAlignment);
      placements_.push_back({id, offsets_[id], tensor.bytes});
      AddSegments(id, false, offsets_[id], tensor.bytes);
      AddSegments(id, true, offsets_[id] + tensor.bytes, tensor.tail_padding);
      end = offsets_[id] + tensor.bytes + tensor.tail_padding;
    }
    PageRange pages;
    if (first_segment < segments_.size()) {
      const Bytes begin = segments_[first_segment].vbar_offset;
      pages = Pages(begin, segments_.back().vbar_offset + segments_.back().bytes - begin);
    }
    if (pages.size() > widest_pages_) {
      widest_pages_ = pages.size();
      widest_weight_ = static_cast<WeightId>(weights_.size());
    }
    weights_.push_back({pages, first_placement, static_cast<uint32_t>(weight.tensors.size())});
  }
  first_segments_.push_back(segments_.size());
}

void Layout::AddSegments(TensorId tensor, bool is_padding, Bytes vbar_offset, Bytes bytes) {
  for (Bytes done = 0; done < bytes;) {
    const Bytes at = vbar_offset + done;
    const Bytes size = std::min(bytes - done, page_bytes_ - at % page_bytes_);
    first_segments_.resize(at / page_bytes_ + 1, segments_.size());
    payloads_.resize(first_segments_.size());
    if (!is_padding) payloads_.back() += size;
    segments_.push_back({tensor, is_padding, done, at, size});
    done += size;
  }
}

PageRange Layout::Pages(Bytes vbar_offset, Bytes bytes) const {
  if (bytes == 0) return {};
  return {static_cast<PageId>(vbar_offset / page_bytes_),
          static_cast<PageId>(DivideUp(vbar_offset + bytes, page_bytes_))};
}

std::span<const Segment> Layout::Segments(PageId page) const {
  return {segments_.data() + first_segments_[page], segments_.data() + first_segments_[page + 1]};
}

TensorId Layout::MainTensor(PageId page) const {
  return std::ranges::max(Segments(page), {}, &Segment::bytes).tensor;
}

Layout ChooseLayout(const Manifest& manifest, Bytes budget, Bytes granularity) {
  const Bytes model = manifest.bytes();
  const Bytes finest = std::max(granularity, std::bit_ceil(model / kMostPages));
  const Bytes smallest = std::max(finest, std::min(kSmallPage, std::bit_floor(model / 1024)));
  if (manifest.HasRoutedWeights()) {
    return {manifest, std::clamp(PageForExperts(manifest), finest, smallest)};
  }
  // A page is the unit of waste, in the ring and at the end of the budget.
  Bytes page = std::max(smallest, std::bit_floor(std::min({kLargePage, budget / 64, model / 128})));
  for (;; page /= 2) {
    Layout layout(manifest, page);
    if (layout.minimum_budget() <= budget || page / 2 < smallest) return layout;
  }
}

}  // namespace libpager
