#pragma once

#include <deque>

#include "libpager/paging/packing_survey.h"
#include "libpager/paging/slowdown.h"

namespace libpager {

// Saves a vbar's pages from being filled the slow way twice. When a lease ends, a page that the
// plan wants packed is packed into its slot, and one that streams is copied back to pinned memory,
// packed or raw. Nothing here waits or fails, and a page that is not kept is filled as before. The
// pager's lock guards it.
class PageKeeper {
 public:
  PageKeeper(Pager& pager, AddressSpace& space)
      : pager_(pager), space_(space), survey_(pager, space), is_busy_(space.pages.size()) {}

  void BeforePin() noexcept {
    if (steps_ != space_.steps() || !jobs_.empty() || survey_.is_coding() || wants_promises_ ||
        space_.source.packed().caches())
      CatchUp();
  }
  // Before its pages are unpinned.
  void AfterUse(const Lease& lease) noexcept {
    if (lease.access == Access::kWrite) survey_.NoteWrite();
    if (space_.wants_keeping || survey_.is_counting()) Visit(lease);
  }

  // A graph needs all that it streams in pinned memory, also the packed pages that stay. This plans
  // for one, and lists the pages that leases must bring for that. It is called until there are
  // none.
  Obstacle PrepareGraph(bool may_pack_more, std::vector<PageId>& wanted);
  void EndPreparing() {
    is_preparing_ = false;
    space_.planner.ExpectPinnedPages(false);
  }

  // Whether the budget allows for the driver's tables of pinned copies, or now does.
  bool MayPin() { return space_.pins_pages || StartPinning(); }

  // This step is not as the next ones will be.
  void NoteWork();
  // Whether the last step was as the next ones will be.
  bool is_settled() const { return is_settled_; }
  // What it is doing in the background, or has queued on the device.
  Obstacle Unfinished();

 private:
  // Work on the device, after which a page is kept.
  struct Job {
    PageId page;
    uint64_t content;
    FencePtr end;
    bool has_failed = false;
    std::weak_ptr<PackedBufferPage> buffer;  // If it stays in a slot of that.
    uint32_t slot = 0;
    std::weak_ptr<HostBuffer> copy;  // If it is copied back.
  };

  void CatchUp() noexcept;
  void FinishJobs();
  void Finish(const Job& job);
  std::vector<PageId> PromiseForGraph();
  void UseSurvey();
  void PromiseForPacked();
  void EndStep();
  bool ResizeClaim();
  void DropUnusedCopies();
  void Visit(const Lease& lease) noexcept;
  void Pack(Page& page, const PackedBufferPtr& buffer);
  void FallBackOnCache(PageId page);
  void KeepRaw(Page& page);
  bool IsStaged(PageId page);
  bool StartPinning();
  std::shared_ptr<HostBuffer> RoomFor(PageId page, uint64_t content, Bytes bytes);
  FencePtr CopyBack(Job& job, Address from, Bytes bytes, const FenceSet& after);

  Pager& pager_;
  AddressSpace& space_;
  PackingSurvey survey_;
  std::deque<Job> jobs_;
  std::vector<bool> is_busy_;          // Of each page: whether it has a job.
  std::shared_future<void> resizing_;  // Until the old claim has given its room back.
  uint64_t steps_ = 0;
  uint64_t choosing_steps_ = 0;      // In a row.
  std::array<uint64_t, 3> basis_{};  // Of its last step.
  Bytes shortfall_ = 0;              // Of RAM for copies, in this step.
  Bytes uncopied_ = 0;               // Of packed pages, for that or any other reason.
  bool has_work_ = false;            // In this step.
  bool is_settled_ = false;
  bool keeps_raw_ = false;
  bool wants_promises_ = false;
  bool wants_to_pin_ = false;
  bool is_preparing_ = false;
  bool has_warned_ = false;
  SlowdownWatch slowdown_;
};

}  // namespace libpager
