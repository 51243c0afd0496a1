#pragma once

#include <list>

#include "libpager/base/range_set.h"
#include "libpager/memory/frame_store.h"

namespace libpager {

// Device memory without virtual memory. The driver frees only once the whole device is idle, so
// this takes a few chunks and cuts frames out of them. Mapping a page is only bookkeeping. The
// chunks double in size, so that giving some memory back costs little more than that.
class Arena final : public FrameStore {
 public:
  Arena(Link& link, PagerLock& lock, Retire retire)
      : link_(link), lock_(lock), retire_(std::move(retire)) {}

  bool keeps_addresses() const override { return false; }

  std::optional<Obstacle> Prepare(std::span<const Bytes> sizes) override;
  void Create(Frame& frame) override;
  void Release(Frame& frame, Bytes bytes) override;
  void Map(Page& page) override;
  void Unmap(Page& page) override { page.address = 0; }
  bool is_releasing() const override { return closing_bytes_ > 0 || is_growing_; }
  Obstacle Reap() override;

  void SetSize(Size size) override;
  void Trim() override;
  void TrimUnused() override;
  std::vector<Frame*> InTheWayOf(Bytes bytes, MayGo may_go) const override;
  void Widen(Bytes bytes) override;
  Stranded StrandedBytes() const override;
  bool is_above_size() const override { return committed_bytes() > limit_; }
  bool is_above_need() const override { return open_bytes() > size_; }
  bool IsSound() const override;

 private:
  struct Chunk {
    uint64_t serial = 0;
    Address address = 0;
    Bytes bytes = 0;
    absl::btree_map<Address, Frame*> frames;
    RangeSet holes;
    std::shared_future<void> freeing;
  };
  using Chunks = std::list<Chunk>;

  Bytes open_bytes() const { return committed_bytes() - closing_bytes_; }
  Bytes NextChunkFor(std::span<const Bytes> sizes) const;
  Obstacle Growth(Bytes bytes);
  void Grow(Bytes bytes, uint64_t chunks_made);
  static std::optional<std::vector<Frame*>> FramesIn(const Chunk& chunk, Address start, Bytes bytes,
                                                     MayGo may_go);
  void Close(Chunks::iterator chunk);
  void CloseUntil(Bytes most);
  void KeepPlaceFor(Bytes bytes, Bytes most);

  Link& link_;
  PagerLock& lock_;
  const Retire retire_;
  const Bytes granularity_ = link_.device().info().granularity;
  Chunks open_;     // From the smallest, which is filled first.
  Chunks closing_;  // Each is freed once its frames have been released.
  Bytes closing_bytes_ = 0;
  uint64_t chunks_made_ = 0;
  Mutex growing_;  // Taken before the pager's lock.
  bool is_growing_ = false;

  Size asked_;
  Bytes widened_ = 0;
  Bytes size_ = 0;   // What the budget and the models call for.
  Bytes limit_ = 0;  // More, if pinned frames have been in the way since.
};

}  // namespace libpager
