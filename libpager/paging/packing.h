#pragma once

#include "libpager/paging/pager.h"

namespace libpager {

bool AlwaysPacks(const Pager& pager);
bool MayPack(const Pager& pager, const AddressSpace& space);

// Takes up the model's packed caches, if that could pay. Whatever goes wrong, paging goes on
// without them. It is not called under the pager's lock.
void OpenPackedCaches(Pager& pager, AddressSpace& space);

}  // namespace libpager
