#include <algorithm>

#include "libpager/paging/pager.h"

namespace libpager {
namespace {

void Expect(bool holds, const char* invariant) {
  if (!holds) Fail(PAGER_ERROR_INTERNAL, "broken invariant: {}", invariant);
}

void CheckFrame(const Frame& frame) {
  for (const Page* page : frame.mapped) Expect(page->frame == &frame, "mappings agree");
  Expect(frame.holder == nullptr || frame.holder->frame == &frame, "a holder is mapped");
  if (frame.holder != nullptr && frame.holder->held) {
    Expect(frame.holder->tenant == frame.owner, "a held page's tenant pays for its frame");
  }
  if (frame.shared && !frame.retiring()) {
    Expect(frame.mapped.size() == 1 && frame.holder != nullptr && frame.holder->held,
           "a shared frame has one page");
  }
  Expect(!frame.is_shelf() || frame.mapped.empty(), "no page is mapped to a shelf");
  if (frame.slot != kNoSlot) Expect(frame.owner->InSlot(frame.slot) == &frame, "slots agree");
}

// Returns the bytes of its pinned pages.
Bytes CheckTenant(const Tenant& tenant) {
  Bytes pinned = 0;
  for (const Page& page : tenant.pages) {
    if (page.held) Expect(page.frame && page.frame->holder == &page, "a held page holds a frame");
    if (page.frame != nullptr) {
      Expect(std::ranges::count(page.frame->mapped, &page) == 1, "a frame lists its pages");
      Expect(page.frame->bytes >= tenant.layout.Size(tenant.Id(page)), "a page fits its frame");
    }
    if (page.pins > 0) pinned += tenant.layout.Size(tenant.Id(page));
  }
  Bytes owned = 0;
  for (const Frame* frame : tenant.frames()) {
    Expect(frame->owner == &tenant, "owners agree");
    owned += frame->bytes;
  }
  Expect(owned == tenant.device_bytes(), "a tenant's frames are counted");
  Expect(tenant.leases > 0 || pinned == 0, "only leases pin pages");
  return pinned;
}

}  // namespace

void Pager::CheckInvariants() {
  const Lock lock(mutex_);
  FramePool& pool = table_.pool();
  Bytes all = 0;
  for (const Frame& frame : pool.frames()) {
    CheckFrame(frame);
    all += frame.bytes;
  }
  Bytes owned = 0;
  Bytes pinned = 0;
  Bytes shares = 0;
  for (const Tenant* tenant : tenancy_.tenants()) {
    pinned += CheckTenant(*tenant);
    owned += tenant->device_bytes();
    shares += tenant->share;
  }
  Expect(all == pool.bytes() + pool.lent_bytes() && pool.bytes() == owned + pool.retiring_bytes(),
         "every frame is counted once");
  Expect(pool.arena() == nullptr || pool.arena()->IsSound(), "frames do not overlap");
  Expect(pinned == table_.pinned_bytes(), "pinned bytes are counted");
  Expect(shares <= table_.frame_budget(), "shares fit the budget");
}

}  // namespace libpager
