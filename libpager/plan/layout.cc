#include "libpager/plan/layout.h"

#include <algorithm>
#include <bit>

namespace libpager {
namespace {

constexpr Bytes kDefaultAlignment = 512;  // What PyTorch's allocator gives, so kernels match.
constexpr Bytes kLargePage = 16 * kMiB;   // Copies of this size run at the link's full rate.
constexpr Bytes kSmallPage = 2 * kMiB;
constexpr Bytes kMostPages = 32768;  // Half of the mappings that Linux allows a process.

constexpr Bytes kLargestAlignment = 4096;

Bytes AlignmentOf(const Tensor& tensor) {
  return tensor.alignment != 0 ? tensor.alignment : kDefaultAlignment;
}

Bytes EndOf(const Manifest& manifest, const Weight& weight, Bytes start) {
  for (const TensorId id : weight.tensors) {
    const Tensor& tensor = manifest.tensors()[id];
    start = RoundUp(start, AlignmentOf(tensor)) + tensor.bytes + tensor.tail_padding;
  }
  return start;
}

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
    : Layout(manifest, page_bytes, page_bytes, page_bytes, /*whole_weights=*/false) {}

Layout Layout::OfWholeWeights(const Manifest& manifest, Bytes granularity, Bytes segment_bytes) {
  return {manifest, kLargestAlignment, granularity, segment_bytes, /*whole_weights=*/true};
}

Layout::Layout(const Manifest& manifest, Bytes unit_bytes, Bytes granularity, Bytes segment_bytes,
               bool whole_weights)
    : unit_bytes_(unit_bytes),
      granularity_(granularity),
      segment_bytes_(segment_bytes),
      whole_weights_(whole_weights),
      offsets_(manifest.tensors().size()) {
  Bytes end = 0;
  for (const Weight& weight : manifest.weights()) {
    const size_t first_segment = segments_.size();
    const auto first_placement = static_cast<uint32_t>(placements_.size());
    end = Place(manifest, weight, StartOf(manifest, weight, end));
    PageRange pages;
    if (first_segment < segments_.size()) {
      const Bytes begin = segments_[first_segment].vbar_offset;
      pages = Pages(begin, segments_.back().vbar_offset + segments_.back().bytes - begin);
    }
    if (Units(pages) > widest_units_) {
      widest_units_ = Units(pages);
      widest_weight_ = static_cast<WeightId>(weights_.size());
    }
    weights_.push_back({pages, first_placement, static_cast<uint32_t>(weight.tensors.size())});
  }
  first_segments_.push_back(segments_.size());
}

Bytes Layout::StartOf(const Manifest& manifest, const Weight& weight, Bytes end) const {
  const Bytes next_unit = RoundUp(end, unit_bytes_);
  if (!whole_weights_) {
    // So that fused experts straddle as few pages as they can.
    return weight.kind == WeightKind::kRouted && weight.bytes >= 16 * unit_bytes_ ? next_unit : end;
  }
  const bool after_tiny =
      !payloads_.empty() && Units(static_cast<PageId>(payloads_.size() - 1)) == 1;
  return after_tiny && EndOf(manifest, weight, end) <= next_unit ? end : next_unit;
}

// Returns where the weight ends.
Bytes Layout::Place(const Manifest& manifest, const Weight& weight, Bytes start) {
  const auto end_unit =
      static_cast<uint32_t>(DivideUp(EndOf(manifest, weight, start), unit_bytes_));
  if (whole_weights_ && end_unit > first_units_.back()) first_units_.push_back(end_unit);
  for (const TensorId id : weight.tensors) {
    const Tensor& tensor = manifest.tensors()[id];
    offsets_[id] = RoundUp(start, AlignmentOf(tensor));
    placements_.push_back({id, offsets_[id], tensor.bytes});
    AddSegments(id, false, offsets_[id], tensor.bytes);
    AddSegments(id, true, offsets_[id] + tensor.bytes, tensor.tail_padding);
    start = offsets_[id] + tensor.bytes + tensor.tail_padding;
  }
  return start;
}

void Layout::AddSegments(TensorId tensor, bool is_padding, Bytes vbar_offset, Bytes bytes) {
  for (Bytes done = 0; done < bytes;) {
    const Bytes at = vbar_offset + done;
    while (first_units_.back() * unit_bytes_ <= at) first_units_.push_back(first_units_.back() + 1);
    const Bytes size = std::min(bytes - done, segment_bytes_ - at % segment_bytes_);
    first_segments_.resize(first_units_.size() - 1, segments_.size());
    payloads_.resize(first_segments_.size());
    if (!is_padding) payloads_.back() += size;
    segments_.push_back({tensor, is_padding, done, at, size});
    done += size;
  }
}

Bytes Layout::Size(std::span<const PageId> pages) const {
  Bytes bytes = 0;
  for (const PageId page : pages) bytes += Size(page);
  return bytes;
}

PageId Layout::PageAt(Bytes vbar_offset) const {
  const auto unit = static_cast<uint32_t>(vbar_offset / unit_bytes_);
  if (!whole_weights_) return unit;
  return static_cast<PageId>(std::ranges::upper_bound(first_units_, unit) - first_units_.begin() -
                             1);
}

PageRange Layout::Pages(Bytes vbar_offset, Bytes bytes) const {
  if (bytes == 0) return {};
  return {PageAt(vbar_offset), PageAt(vbar_offset + bytes - 1) + 1};
}

std::vector<const Segment*> Layout::SegmentsOf(std::span<const TensorId> tensors) const {
  std::vector<const Segment*> found;
  for (const TensorId tensor : tensors) {
    for (auto next = std::ranges::lower_bound(segments_, Offset(tensor), {}, &Segment::vbar_offset);
         next != segments_.end() && next->tensor == tensor && !next->is_padding; ++next) {
      found.push_back(&*next);
    }
  }
  return found;
}

std::span<const Segment> Layout::Segments(PageId page) const {
  return {segments_.data() + first_segments_[page], segments_.data() + first_segments_[page + 1]};
}

TensorId Layout::MainTensor(PageId page) const {
  return std::ranges::max(Segments(page), {}, &Segment::bytes).tensor;
}

Layout ChooseLayout(const Manifest& manifest, Bytes budget, Bytes granularity, MemoryPath path) {
  const Bytes model = manifest.bytes();
  const Bytes finest = std::max(granularity, std::bit_ceil(model / kMostPages));
  const Bytes smallest = std::max(finest, std::min(kSmallPage, std::bit_floor(model / 1024)));
  // A page is the unit of waste, in the ring and at the end of the budget.
  Bytes page = std::max(smallest, std::bit_floor(std::min({kLargePage, budget / 64, model / 128})));
  if (manifest.HasRoutedWeights()) page = std::clamp(PageForExperts(manifest), finest, smallest);
  if (path == MemoryPath::kPlain) return Layout::OfWholeWeights(manifest, granularity, page);
  for (;; page /= 2) {
    Layout layout(manifest, page);
    if (layout.minimum_budget() <= budget || page / 2 < smallest) return layout;
  }
}

}  // namespace libpager
