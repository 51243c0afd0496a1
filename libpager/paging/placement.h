#pragma once

#include "libpager/paging/page_table.h"

namespace libpager {

// Where a frame's place matters, gives the plan's empty slots theirs, in the order in which they
// would be given up. Or says what to do first. What it leaves, their fills see to, so a pin need
// not wait for the device to be idle. It needs the pager's lock.
Obstacle PlaceSlots(PageTable& table, AddressSpace& space);

}  // namespace libpager
