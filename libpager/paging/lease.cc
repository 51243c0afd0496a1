#include "libpager/paging/lease.h"

#include <algorithm>

#include "libpager/paging/vbar.h"

namespace libpager {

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

Lease::~Lease() {
  Vbar* const holder = vbar;
  try {
    Unpin();
  } catch (const std::exception& error) {
    if (vbar != nullptr) holder->pager_.log().Warn(Format("cannot unpin: {}", error.what()));
  }
}

void Lease::Unpin(std::optional<Event> after) {
  if (vbar != nullptr) vbar->Unpin(*this, after);
}

}  // namespace libpager
