#include "libpager/paging/changed_files.h"

#include <algorithm>

#include "libpager/base/error.h"

namespace libpager {

void VouchForFiles(SourceStack& source) {
  source.origins().files().Vouch();
  if (CachedPages* caches = source.packed().caches()) caches->files().Vouch();
}

void RequireBytesOf(const Lease& lease, AddressSpace& space, PagerLock& pagers_lock,
                    bool may_wait) try {
  SourceStack& source = space.source;
  CachedPages* const caches = source.packed().caches();
  if (lease.access != Access::kGraph && source.origins().files().are_all_leased() &&
      (caches == nullptr || caches->files().are_all_leased())) {
    return;
  }
  if (!may_wait) {
    source.origins().files().ThrowIfChanged();
    if (caches != nullptr) caches->files().ThrowIfChanged();
    return;
  }
  if (lease.footprint != nullptr) return VouchForFiles(source);
  for (const Lease::Span& span : lease.spans) {
    source.origins().files().BeforeUse(span.tensor);
    if (caches != nullptr) caches->files().BeforeUse(caches->StoredOf(span.tensor));
  }
} catch (const Error& error) {
  if (error.status() != PAGER_ERROR_FILE_CHANGED || !NeedsOnlyEdits(lease, space, pagers_lock))
    throw;
}

// A graph's copies would read the neighbours of a tensor too.
bool NeedsOnlyEdits(const Lease& lease, const AddressSpace& space, PagerLock& pagers_lock) {
  const Lock lock(pagers_lock);
  return lease.footprint == nullptr && space.capture == nullptr &&
         std::ranges::all_of(lease.spans, [&](const Lease::Span& span) {
           return space.source.overlays().UnwrittenOf(span.tensor).empty();
         });
}

}  // namespace libpager
