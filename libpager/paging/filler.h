#pragma once

#include "libpager/paging/address_space.h"

namespace libpager {

// Starts the fills of one vbar's pages. Neighbours share a recipe, which is started at the latest
// when this is destroyed: that must be before the pager's lock is dropped.
class Filler {
 public:
  // With `only`, which is in order, it leaves all other segments unfilled.
  Filler(AddressSpace& space, FrameStore& store, PagerLock& lock, Urgency urgency,
         std::span<const Segment* const> only = {})
      : space_(space), store_(store), lock_(lock), urgency_(urgency), only_(only) {}
  ~Filler() { Flush(); }
  Filler(const Filler&) = delete;
  Filler& operator=(const Filler&) = delete;

  Urgency urgency() const { return urgency_; }

  bool WantsAllOf(const Page& page) const;
  // Of a page that is held.
  bool HasAllItWants(const Page& page) const;

  // Fills what is wanted and missing. The page must be its frame's holder, and settled. Errors come
  // with its `filling`.
  void Copy(Page& page);
  // Fills all of it through a slot of a buffer that is held. The slot must be settled.
  void Decode(Page& page, Page& buffer, const PackedPlace& place);
  // Has the buffer mapped with the page that was just copied, which is to be packed into a slot of
  // it. The slot must be settled.
  void Commit(Page& buffer, const PackedPlace& place);
  // The same by itself, for a page that may be there already. The buffer must be settled.
  void Commit(Page& buffer, PageId page);
  // Brings the packed pages that a buffer, which is held and settled, lacks.
  void Stock(const GraphFootprint::Buffer& wanted);

  // The next page begins a new recipe.
  void Flush() noexcept;

 private:
  bool Wants(const Segment& segment) const;
  bool Continues(const Page& page) const;
  void NoteUnedited(Page& page, std::span<const Segment> part) const;
  void Join(Page& page, PageId named);
  void Run(FenceSet input_work) noexcept;

  AddressSpace& space_;
  FrameStore& store_;
  PagerLock& lock_;
  const Urgency urgency_;
  const std::span<const Segment* const> only_;
  TransferPtr transfer_;  // Null unless there is a run.
  Recipe recipe_;
  absl::InlinedVector<Page*, 8> run_;
  Bytes bytes_ = 0;
};

}  // namespace libpager
