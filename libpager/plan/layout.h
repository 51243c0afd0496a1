#pragma once

#include <span>
#include <vector>

#include "libpager/base/units.h"
#include "libpager/model/manifest.h"

namespace libpager {

using PageId = uint32_t;

struct PageRange {
  PageId begin = 0;
  PageId end = 0;
  uint32_t size() const { return end - begin; }
};

// The part of one tensor, or of its zeroed tail, that lies in one page.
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

// Where each tensor lies in a vbar: weight after weight, by number, sharing pages where they meet.
class Layout {
 public:
  Layout(const Manifest& manifest, Bytes page_bytes);

  Bytes page_bytes() const { return page_bytes_; }
  uint32_t page_count() const { return static_cast<uint32_t>(first_segments_.size() - 1); }
  Bytes bytes() const { return page_count() * page_bytes_; }

  Bytes Offset(TensorId tensor) const { return offsets_[tensor]; }
  PageRange Pages(WeightId weight) const { return weights_[weight].pages; }
  PageRange Pages(Bytes vbar_offset, Bytes bytes) const;

  // All that a pin needs, in flat arrays: following the manifest's pointers would miss the cache.
  std::span<const Placement> Placements(WeightId weight) const {
    return std::span(placements_).subspan(weights_[weight].first, weights_[weight].count);
  }

  const std::vector<Segment>& segments() const { return segments_; }
  std::span<const Segment> Segments(PageId page) const;
  size_t Index(const Segment& segment) const { return &segment - segments_.data(); }

  // The bytes of tensors in the page, and the tensor that has the most of them.
  Bytes Payload(PageId page) const { return payloads_[page]; }
  TensorId MainTensor(PageId page) const;

  // The weight that spans the most pages, and the memory that pinning it takes.
  WeightId widest_weight() const { return widest_weight_; }
  Bytes minimum_budget() const { return widest_pages_ * page_bytes_; }

 private:
  struct PlacedWeight {
    PageRange pages;
    uint32_t first;  // Of its placements.
    uint32_t count;
  };

  void AddSegments(TensorId tensor, bool is_padding, Bytes vbar_offset, Bytes bytes);

  Bytes page_bytes_;
  std::vector<Bytes> offsets_;
  std::vector<Placement> placements_;
  std::vector<PlacedWeight> weights_;
  std::vector<Segment> segments_;
  std::vector<size_t> first_segments_;
  std::vector<Bytes> payloads_;
  WeightId widest_weight_ = 0;
  uint32_t widest_pages_ = 0;
};

// The layout with the largest pages that waste little of `budget`. If no layout fits the budget,
// the one that needs the least. `granularity` is the device's smallest page.
Layout ChooseLayout(const Manifest& manifest, Bytes budget, Bytes granularity);

}  // namespace libpager
