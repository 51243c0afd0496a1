#pragma once

#include "libpager/paging/pager.h"

namespace libpager {

// Finds out how small the pages of a vbar that streams would pack, and tells its planner. Each is
// counted on the device when a lease has brought it there anyway. The pager's lock guards it.
class PackingSurvey {
 public:
  PackingSurvey(Pager& pager, AddressSpace& space);

  bool is_busy() const { return stage_ != Stage::kIdle; }
  // Whether the planner may yet hear from it.
  bool is_pending() const { return is_busy() || (!is_off_ && quiet_steps_ <= patience_); }
  bool is_counting() const { return stage_ == Stage::kCounting; }
  bool is_coding() const { return stage_ == Stage::kCoding; }
  bool has_packed_pages() const { return has_packed_pages_; }
  // Only if it has.
  DeviceEncoder& encoder() { return *encoder_; }

  void NoteWrite() { is_written_ = true; }
  // Moves on to the next stage, unless that would have to wait. Returns whether pages got shapes.
  bool EndStep();
  // The same with no regard for steps. What it then waits for is the obstacle.
  bool Advance();
  Obstacle Unfinished() const;
  std::vector<PageId> UnknownPages() const;
  // Of a page that is held whole and settled, and that nothing is writing.
  void Count(Page& page);

 private:
  enum class Stage { kIdle, kLoading, kCounting, kCoding };

  struct Counted {
    uint64_t content;
    DeviceEncoder::Shape shape;
  };

  bool IsUnknown(PageId page) const;
  bool HasWork();
  bool WantsCaches() const;
  void Load(bool opens_caches);
  void MakeCodes();
  bool Publish();

  Pager& pager_;
  AddressSpace& space_;
  bool is_off_;
  Stage stage_ = Stage::kIdle;
  std::array<uint64_t, 3> basis_{};  // Of the last look for work.
  uint64_t written_steps_ = 0;
  bool is_written_ = false;  // In this step.
  uint64_t quiet_steps_ = 0;
  uint64_t patience_ = 0;       // The quiet steps that it waits for.
  bool has_published_ = false;  // Since the last write.
  bool has_packed_pages_ = false;
  bool has_tried_caches_ = false;
  FenceSet counting_;

  // A task has these three to itself, but for the pages that have shapes already.
  std::optional<DeviceEncoder> encoder_;
  std::unique_ptr<CachedPages> opened_;
  std::map<PageId, Counted> counted_;
  std::shared_future<void> task_;
  Background thread_;
};

}  // namespace libpager
