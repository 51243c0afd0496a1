// The one policy by which frames are given up.
#pragma once

#include <list>

#include "libpager/paging/address_space.h"

namespace libpager {

// Whose an unpinned frame is, in the order in which frames are given up.
enum class Standing {
  kSurplus,      // Of a vbar that is idle or over its share.
  kOwnCache,     // Of the asker, outside its plan.
  kOwnPlan,      // Of the asker, in a slot of its plan.
  kOthersShare,  // Of another vbar, by right.
};

struct Victim {
  Frame* frame = nullptr;  // Null if every frame is pinned or retiring.
  Standing standing = Standing::kOthersShare;
};

// A page that needs a frame of this size. With no page, memory is to be released.
struct Need {
  const Page* page = nullptr;
  Bytes bytes = 0;
  bool unshared = false;  // A shared frame would not help.
};

// Of a frame that has an owner.
Standing StandingOf(const Frame& frame, Need need);
// Up to `most` frames, from the one that costs least to take.
std::vector<Victim> RankVictims(std::list<Frame>& frames, Need need, size_t most);
Victim ChooseVictim(std::list<Frame>& frames, Need need);

inline bool HasRoomInShare(const AddressSpace& space, Bytes bytes) {
  return space.device_bytes() + bytes <= space.share;
}

}  // namespace libpager
