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

// The frame that costs least to take for `page`, or to release if that is null.
Victim ChooseVictim(std::list<Frame>& frames, const Page* page);

// Whether the tenant can have one more frame within its share.
inline bool HasRoomInShare(const Tenant& tenant) {
  return tenant.device_bytes() + tenant.layout.page_bytes() <= tenant.share;
}

}  // namespace libpager
