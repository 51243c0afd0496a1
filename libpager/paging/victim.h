#pragma once

#include <list>

#include "libpager/paging/tenant.h"

namespace libpager {

// Whose an unpinned frame is, in the order in which frames are given up.
enum class Standing {
  kSurplus,      // Of a tenant that is idle or over its share.
  kOwnCache,     // Of the asker, outside its plan.
  kOwnPlan,      // Of the asker, in a slot of its plan.
  kOthersShare,  // Of another tenant, by right.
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

// The frame that costs least to take.
Victim ChooseVictim(std::list<Frame>& frames, Need need);

inline bool HasRoomInShare(const Tenant& tenant, Bytes bytes) {
  return tenant.device_bytes() + bytes <= tenant.share;
}

}  // namespace libpager
