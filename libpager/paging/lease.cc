#include "libpager/paging/lease.h"

#include <algorithm>

#include "libpager/base/error.h"

namespace libpager {

std::string_view Lease::Name(const Manifest& manifest) const {
  if (access == Access::kGraph) return "the graph";
  if (access == Access::kExperts) return "the experts";
  return weights.empty() ? std::string_view() : manifest.weights()[weights[0]].name;
}

Address Lease::AddressOf(TensorId tensor) const {
  const auto span = std::ranges::lower_bound(spans, tensor, {}, &Span::tensor);
  if (span == spans.end() || span->tensor != tensor) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "tensor {} is not pinned by this lease", tensor);
  }
  return span->address;
}

std::vector<PageId> Lease::DistinctPages() const {
  std::vector<PageId> distinct;
  for (const PageRange range : pages) {
    for (PageId page = range.begin; page < range.end; ++page) distinct.push_back(page);
  }
  std::ranges::sort(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  return distinct;
}

std::vector<const Segment*> Lease::Segments(const Manifest& manifest, const Layout& layout) const {
  std::vector<const Segment*> segments;
  const auto end_of = [](const Segment& segment) { return segment.vbar_offset + segment.bytes; };
  for (const Span& span : spans) {
    const Tensor& tensor = manifest.tensors()[span.tensor];
    const Bytes begin = layout.Offset(span.tensor) + span.offset;
    const Bytes end =
        begin + span.bytes + (span.offset + span.bytes == tensor.bytes ? tensor.tail_padding : 0);
    for (auto next = std::ranges::upper_bound(layout.segments(), begin, {}, end_of);
         begin < end && next != layout.segments().end() && next->vbar_offset < end; ++next) {
      segments.push_back(&*next);
    }
  }
  std::ranges::sort(segments);
  segments.erase(std::unique(segments.begin(), segments.end()), segments.end());
  return segments;
}

Lease::~Lease() {
  try {
    Unpin();
  } catch (const std::exception& error) {
    if (is_held()) lessor->log().Warn(Format("cannot unpin: {}", error.what()));
  }
}

void Lease::Unpin(const std::optional<Event>& after) {
  if (is_held()) lessor->Unpin(*this, after);
}

}  // namespace libpager
