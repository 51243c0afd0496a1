#pragma once

#include <functional>

#include "libpager/memory/holdings.h"
#include "libpager/memory/pager_lock.h"

namespace libpager {

// A memory path: where frames come from, and how a page comes to show one. Under the pager's lock
// it only keeps its books. It calls the driver without that lock: when something is committed, and
// in the obstacles that it returns. No work may be using what is unmapped or released.
class FrameStore {
 public:
  // Takes an unpinned frame out of use, to be released once its work has finished.
  using Retire = std::function<void(Frame&)>;
  using MayGo = absl::FunctionRef<bool(const Frame&)>;

  // That of the link's device.
  static std::unique_ptr<FrameStore> Open(Link& link, PagerLock& lock, Retire retire);
  virtual ~FrameStore() = default;

  // Whether a page has the same address whichever frame it has. If not, a frame's place matters.
  virtual bool keeps_addresses() const = 0;
  // Whether pages that take turns in a frame are mapped anew at each turn.
  virtual bool remaps_ring() const { return false; }

  // What the driver has given it, and is not known to have back.
  Bytes committed_bytes() const { return committed_bytes_; }
  const Holdings& holdings() const { return *holdings_; }

  // Addresses for pages, or 0 if they get those of their frames. These two need no lock.
  virtual Address Reserve(Bytes /*bytes*/) { return 0; }
  virtual void Unreserve(Address /*address*/, Bytes /*bytes*/) noexcept {}

  // For a frame of the first of these sizes, which the others will follow: an empty obstacle if it
  // has a place, or what would give it one. Nothing if frames would have to go.
  virtual std::optional<Obstacle> Prepare(std::span<const Bytes> /*sizes*/) { return Obstacle{}; }
  // Only after Prepare.
  virtual void Create(Frame& /*frame*/) {}
  // Takes back all of the frame but its first `bytes`. Only frames that are larger than their pages
  // are released in part.
  virtual void Release(Frame& frame, Bytes bytes) = 0;

  // The page that must be unmapped before another is mapped to the frame, or null.
  virtual Page* Displaced(const Frame& /*frame*/) const { return nullptr; }
  // Of a page that has been given its frame, and that is about to lose it.
  virtual void Map(Page& /*page*/) {}
  virtual void Unmap(Page& page) = 0;

  // Without the lock, while the page cannot lose its frame: makes its address usable, by `exported`
  // if the frame is shared. What has been given back goes first, so the budget holds.
  virtual void Commit(Page& /*page*/, const Descriptor* /*exported*/ = nullptr) {}
  // The same for a frame that is lent, which gets an address of its own.
  virtual void Commit(Frame& /*frame*/) {}

  // Whether memory is on its way back to the driver, and what that needs.
  virtual bool is_releasing() const = 0;
  virtual Obstacle Reap() = 0;

  // The rest matters only to a store that holds more memory than its frames do.

  struct Size {
    Bytes budget = 0;
    Bytes wanted = 0;  // It has no use for more.
    Bytes widest = 0;  // A frame of this size must always have a place.
  };
  virtual void SetSize(Size /*size*/) {}
  // Starts to give back what is above its size, or what no frame uses.
  virtual void Trim() {}
  virtual void TrimUnused() {}
  // Frames that may go, and whose places would together hold `bytes`. None if there are no such.
  virtual std::vector<Frame*> InTheWayOf(Bytes /*bytes*/, MayGo /*may_go*/) const { return {}; }
  // Gives back enough to take `bytes` again in one piece, unless it has such a piece.
  virtual void Widen(Bytes /*bytes*/) {}
  // What is free beside its widest hole.
  struct Stranded {
    Bytes all = 0;
    Bytes joinable = 0;  // By moving frames. Each chunk would still have a hole.
  };
  virtual Stranded StrandedBytes() const { return {}; }
  virtual bool is_above_size() const { return false; }
  virtual bool is_above_need() const { return false; }
  // Whether its frames do not overlap.
  virtual bool IsSound() const { return true; }

 protected:
  std::atomic<Bytes> committed_bytes_ = 0;
  const std::shared_ptr<Holdings> holdings_ = std::make_shared<Holdings>();  // Slow calls hold it.
};

// Addresses that go back with their owner.
class AddressRange {
 public:
  AddressRange(FrameStore& store, Bytes bytes)
      : store_(store), bytes_(bytes), base_(store.Reserve(bytes)) {}
  ~AddressRange() { store_.Unreserve(base_, bytes_); }
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;

  Address base() const { return base_; }

 private:
  FrameStore& store_;
  const Bytes bytes_;
  const Address base_;
};

}  // namespace libpager
