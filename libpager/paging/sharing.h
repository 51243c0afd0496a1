#pragma once

#include <map>

#include "libpager/paging/budget.h"
#include "libpager/paging/comparer.h"
#include "libpager/paging/image.h"
#include "libpager/share/client.h"

namespace libpager {

// A pager's side of the frames that it shares through the daemon. It runs on the client's thread,
// and touches only pages that no lease holds and no work uses, so a pin meets it only as the
// comparison of a frame that it has taken. The page table drops shared frames as it likes; Review
// finds that out. The pager's lock guards it.
class Sharing {
 public:
  struct Room {
    Bytes to_take;
    Bytes to_give;
    bool is_grant_short;  // The grant limits the pager, and not its own budget.
  };

  // It counts the grant's stray bytes.
  Sharing(PageTable& table, const Scheduler& scheduler, Budget::Grant& grant, Link& link,
          PagerLock& pagers_lock)
      : table_(table),
        scheduler_(scheduler),
        grant_(grant),
        link_(link),
        lock_(pagers_lock),
        zeros_(link, 0),
        comparer_(link, table.pool(), pagers_lock) {}

  // Returns the number that the daemon will know it by.
  uint64_t Open(AddressSpace& space, Image image);
  // It must map nothing.
  void Close(const AddressSpace& space);

  bool has_company() const;
  void StartOver();

  void Hear(std::span<const share::Offer> notes, Room room);
  // For the vbars whose plans do not keep the frames that they have taken.
  void Replan();
  // Returns its size, or 0 if there is none to give now.
  Bytes GiveOne(share::Speech& speech, const Room& room);
  // Says all else that there is to say. Returns whether frames have gone.
  bool Review(share::Speech& speech, const Room& room);

 private:
  struct Entry {
    std::optional<uint64_t> frame;  // The number of the one that the daemon takes us to hold.
    bool is_recalled = false;
    bool is_wished = false;
    bool was_wished = false;
  };

  struct Model {
    AddressSpace& space;
    uint64_t number;
    Image image;
    std::vector<Entry> entries;  // Of each page.
    PageId next_gift = 0;
    bool is_announced = false;
    bool has_company = false;
    bool owes_settling = false;
    bool has_taken = false;  // Since Replan.
  };

  static bool CouldShare(const Model& model, const Page& page);
  static bool IsOwnResident(const Page& page);
  static bool IsAtRest(Page& page);
  bool MayGrow(const AddressSpace& space) const;

  // Until the result is finished, no pin gets the page, and it keeps its frame and its vbar.
  TransferPtr Occupy(Page& page);
  // Gives the page that frame, and occupies it. Once the lock is dropped the frame is mapped, and
  // `next` is called under the lock, to see that finished.
  void Import(Page& page, const Descriptor& exported, std::function<void()> next);
  Descriptor Export(Page& page) ABSL_NO_THREAD_SAFETY_ANALYSIS;
  void Take(Model& model, const share::Offer& offer, Room& room);
  Lane::Queued Scrub(const Page& page);
  bool Give(Model& model, Page& page, share::Speech& speech);
  static void Announce(Model& model, share::Speech& speech);
  bool ReviewHeld(Model& model, share::Speech& speech);
  void ReviewUnshared(Model& model, share::Speech& speech, const Room& room);
  void ShedIdle();
  void Drop(const Model& model, Entry& entry);
  void GiveUp(const std::exception& error);

  PageTable& table_;
  const Scheduler& scheduler_;
  Budget::Grant& grant_;
  Link& link_;
  PagerLock& lock_;
  const Constant zeros_;
  Comparer comparer_;
  std::map<uint64_t, Model> models_;
  std::vector<share::Note> unsaid_;
  uint64_t opened_ = 0;
  uint64_t gifts_ = 0;
  bool has_failed_ = false;  // It then only drops what it has.
};

}  // namespace libpager
