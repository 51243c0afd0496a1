#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "libpager/base/options.h"
#include "libpager/model/manifest.h"

namespace libpager {

using PageId = uint32_t;

struct PageRange {
  PageId begin = 0;
  PageId end = 0;
  uint32_t size() const { return end - begin; }
};

// A part of one tensor, or of its zeroed tail. It lies in one page, and is filled or edited whole.
struct Segment {
  TensorId tensor;
  bool is_padding;
  Bytes tensor_offset;
  Bytes vbar_offset;
  Bytes bytes;
};

struct Placement {
  TensorId tensor;
  Bytes vbar_offset;
  Bytes bytes;
};

// Where each tensor lies in a vbar: weight after weight, by number.
class Layout {
 public:
  // Pages of one size, which weights share where they meet.
  Layout(const Manifest& manifest, Bytes page_bytes);

  // For a device that cannot join frames at one address: no weight spans two pages. Each is as
  // large as it must be, and the device's memory comes in multiples of `granularity`. Segments
  // end at multiples of `segment_bytes`, as pages of that size would.
  static Layout OfWholeWeights(const Manifest& manifest, Bytes granularity,
                               Bytes segment_bytes = kGiB);
  bool has_whole_weights() const { return whole_weights_; }

  // Plans count memory in units. Unless the pages are whole weights, each is one unit.
  Bytes unit_bytes() const { return unit_bytes_; }
  uint32_t Units(PageId page) const { return first_units_[page + 1] - first_units_[page]; }
  uint32_t Units(PageRange pages) const {
    return first_units_[pages.end] - first_units_[pages.begin];
  }
  uint32_t UnitsIn(Bytes memory) const {  // No more than the vbar has.
    return static_cast<uint32_t>(std::min(memory, bytes()) / unit_bytes_);
  }

  uint32_t page_count() const { return static_cast<uint32_t>(first_segments_.size() - 1); }
  Bytes bytes() const { return Start(page_count()); }
  Bytes Start(PageId page) const { return first_units_[page] * unit_bytes_; }
  Bytes Size(PageId page) const { return Units(page) * unit_bytes_; }
  Bytes Size(std::span<const PageId> pages) const;

  Bytes Offset(TensorId tensor) const { return offsets_[tensor]; }
  PageId PageAt(Bytes vbar_offset) const;
  PageRange Pages(WeightId weight) const { return weights_[weight].pages; }
  PageRange Pages(Bytes vbar_offset, Bytes bytes) const;

  // All that a pin needs, in flat arrays: following the manifest's pointers would miss the cache.
  std::span<const Placement> Placements(WeightId weight) const {
    return std::span(placements_).subspan(weights_[weight].first, weights_[weight].count);
  }

  const std::vector<Segment>& segments() const { return segments_; }
  std::span<const Segment> Segments(PageId page) const;
  // Without their padding.
  std::vector<const Segment*> SegmentsOf(std::span<const TensorId> tensors) const;
  size_t Index(const Segment& segment) const { return &segment - segments_.data(); }

  // The bytes of tensors in the page, and the tensor that has the most of them.
  Bytes Payload(PageId page) const { return payloads_[page]; }
  TensorId MainTensor(PageId page) const;

  // The weight whose pages are the largest, and the memory that pinning it takes.
  WeightId widest_weight() const { return widest_weight_; }
  Bytes minimum_budget() const { return RoundUp(widest_units_ * unit_bytes_, granularity_); }

 private:
  struct PlacedWeight {
    PageRange pages;
    uint32_t first;  // Of its placements.
    uint32_t count;
  };

  Layout(const Manifest& manifest, Bytes unit_bytes, Bytes granularity, Bytes segment_bytes,
         bool whole_weights);

  Bytes StartOf(const Manifest& manifest, const Weight& weight, Bytes end) const;
  Bytes Place(const Manifest& manifest, const Weight& weight, Bytes start);
  void AddSegments(TensorId tensor, bool is_padding, Bytes vbar_offset, Bytes bytes);

  Bytes unit_bytes_;
  Bytes granularity_;
  Bytes segment_bytes_;
  bool whole_weights_;
  std::vector<uint32_t> first_units_{0};  // Of each page, and of the end.
  std::vector<Bytes> offsets_;
  std::vector<Placement> placements_;
  std::vector<PlacedWeight> weights_;
  std::vector<Segment> segments_;
  std::vector<size_t> first_segments_;
  std::vector<Bytes> payloads_;
  WeightId widest_weight_ = 0;
  uint32_t widest_units_ = 0;
};

// The layout with the largest pages that waste little of `budget`. If no layout fits the budget,
// the one that needs the least. `granularity` is the device's smallest page.
Layout ChooseLayout(const Manifest& manifest, Bytes budget, Bytes granularity,
                    MemoryPath path = MemoryPath::kAliased);

}  // namespace libpager
