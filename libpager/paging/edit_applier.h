#pragma once

#include "libpager/paging/pager.h"

namespace libpager {

// Adds the other bytes of each repeatable edit that a lease on ranges reaches into, since an edit
// is applied whole. Under the pager's lock.
void WidenToEdits(const AddressSpace& space, Lease& lease);

// Applies, for one pin, the repeatable edits that its pages have come without.
class EditApplier {
 public:
  EditApplier(Pager& pager, AddressSpace& space, Lease& lease)
      : pager_(pager), space_(space), lease_(lease) {}

  // Under the lock, once the lease's pages are held: takes on the edits that they lack. If one is
  // there in part, that part is marked as missing instead, and nothing is returned.
  std::optional<Obstacle> Claim();
  // Without the lock, once the lease's stream is behind the fills.
  void Apply();
  // Under the lock: gives up those that were not applied.
  void Abandon();

 private:
  size_t IndexOf(const Segment& segment) const {
    return &segment - space_.layout.Segments(space_.PageOf(segment).id).data();
  }
  bool LacksEdit(const Segment& segment) const;
  std::optional<Obstacle> Reload(RepeatableEdit& edit);
  void Finish(RepeatableEdit& edit, bool has_succeeded);
  FencePtr RecordEnd();

  Pager& pager_;
  AddressSpace& space_;
  Lease& lease_;
  std::vector<RepeatableEdits::Ptr> claimed_;
};

}  // namespace libpager
