#pragma once

#include <map>

#include "libpager/paging/address_space.h"
#include "libpager/transfer/graph_runner.h"

namespace libpager {

// Turns the pins on capturing streams into fills and dependencies of the caller's graph. A graph is
// no more than its dependencies, so a fill that is added at its pin still starts as soon as its
// frame is free: nothing need be prefetched. The pager's lock guards it, and only Unpin takes that.
class Capture final : public Lessor {
 public:
  // Keeps to the vbar's plan as it is now.
  Capture(const AddressSpace& space, const FrameStore& store, PagerLock& pagers_lock);

  // Every page and buffer of the plan. The driver checks addresses as copies are captured.
  GraphFootprint Planned() const;
  bool CanFill(PageId page) const;

  void Pin(Lease& lease);
  void Unpin(Lease& lease, const std::optional<Event>& after) override;
  // Has `guess` queue its writes to the bank after the work on the bank's stream, and before the
  // bank's next pin. That pin adds them, so that no graph ends with a branch that nothing joins.
  void RunBesideBank(std::function<void(Stream)> guess);
  Log& log() const override { return space_.runner.link().log(); }
  // For the exception in flight, after which the graph would lack something.
  void NoteFailure() { failure_ = std::current_exception(); }
  size_t leases() const { return leases_; }

  // What the pins used. Throws if the graph lacks something.
  GraphFootprint Finish() const;

 private:
  using Node = GraphRunner::Node;

  struct Slot {
    std::optional<PageId> occupant;
    uint32_t pins = 0;
    Node filled = 0;
    std::vector<Node> readers;
  };

  struct Packed {
    PackedBufferPtr buffer;
    PackedPlace place;
    bool is_kept = true;  // It has its slot to itself.
  };

  bool Streams(PageId page) const { return slot_of_[page] < ring_.size(); }
  void PinBank(const Lease& lease);
  void CheckRoom(const Lease& lease, std::span<const PageId> pages) const;
  void Describe(PageId page, Recipe& recipe) const;
  // Nothing if the page is to be filled raw.
  std::optional<Recipe> DescribePacked(PageId page) const;
  void FillIn(std::span<const PageId> pages);
  Node Run(Recipe recipe, std::span<const PageId> pages, std::optional<Node> decoded = {});
  GraphFootprint FootprintOf(const std::vector<bool>& used, const std::vector<Slot>& ring,
                             bool with_bank) const;

  const AddressSpace& space_;
  PagerLock& pagers_lock_;
  const std::vector<SlotId> slot_of_;
  std::map<PageId, Packed> packed_;
  const PackedBufferPtr bank_;
  std::optional<Stream> bank_stream_;  // Once the graph uses it.
  bool is_bank_pinned_ = false;
  std::function<void(Stream)> guess_;
  std::vector<Node> before_guess_;
  GraphRunner runner_;
  bool has_started_ = false;

  std::vector<Slot> ring_;
  std::map<Address, std::optional<Node>> last_decodes_;  // From each packed slot.
  std::vector<bool> used_;
  size_t spare_frames_;  // For pages outside the plan.
  std::vector<std::weak_ptr<HostBuffer>> host_buffers_;
  Bytes copied_bytes_ = 0;
  Bytes decoded_bytes_ = 0;
  bool read_in_place_ = false;
  size_t leases_ = 0;
  std::exception_ptr failure_;
};

}  // namespace libpager
