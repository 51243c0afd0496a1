// What a vbar still serves when one of its files has changed: the tensors that were edited. None of
// these is called under the pager's lock.
#pragma once

#include "libpager/paging/address_space.h"

namespace libpager {

// Throw PAGER_ERROR_FILE_CHANGED: for any file, or if the lease needs one that has changed.
void VouchForFiles(SourceStack& source);
void RequireBytesOf(const Lease& lease, AddressSpace& space, PagerLock& pagers_lock, bool may_wait);

bool NeedsOnlyEdits(const Lease& lease, const AddressSpace& space, PagerLock& pagers_lock);

}  // namespace libpager
