#pragma once

#include <map>
#include <memory>

#include "libpager/preload/learner.h"

namespace libpager::preload {

class Membership;

// The program's memory on one device. Its caller holds the shim's lock. What cannot be allocated
// throws a Refusal.
class Card {
 public:
  // Makes the program's own call, which gives an address.
  using NativeCall = std::function<Result(Pointer& address)>;

  Card(Shared& shared, const Runtime& runtime, int ordinal, Grant& grant);

  const Runtime& runtime() const { return runtime_; }
  int ordinal() const { return ordinal_; }
  Grant& grant() const { return grant_; }
  Placement& placement() { return placement_; }
  Learner& learner() { return learner_; }

  Block& Allocate(Bytes bytes);
  // A block for the card's pool to cut stream-ordered allocations from.
  Block& AllocateForPool(Bytes bytes);
  // For memory that must be the driver's own. `undo` frees it.
  Block& AllocateNative(Bytes bytes, const NativeCall& allocate,
                        const std::function<void(Pointer)>& undo);
  Block& AllocateInGraph(Bytes bytes, const NativeCall& allocate);
  Block& CreateHandle(Bytes bytes, const AllocationProperties& properties);

  // Takes part of the budget for memory that cannot move, and spills what is in its way.
  [[nodiscard]] bool Charge(Bytes bytes);
  // Keeps a block's one frame where it is from now on, and returns it. Nothing if that cannot be.
  std::optional<MemoryHandle> Fix(Block& block);

  // An allocation must have left the address map, and the work that uses it must have finished.
  // What a context owns, or the driver's pools, is only taken off the count.
  void Destroy(Block& block) noexcept;
  // The same, for a block whose work cannot be waited for yet.
  void DestroyLater(Block& block) { doomed_.push_back(&block); }
  std::vector<Block*> TakeDoomed() { return std::exchange(doomed_, {}); }

  void TrimGraphMemory();
  // Whether the program has stream-ordered memory in a block of that kind.
  bool HasPooled(Block::Kind kind) const;
  // Frees the pools' pinned memory, which a reset of the primary context would take from under
  // them. False, and nothing changes, if the program still has allocations in it.
  bool DropPinnedPools();
  // Opens all of the pools' blocks to another device, after which they stay where they are.
  void SharePooled(const AccessDescription& access);
  // Marks what the driver gave to a stream-ordered call.
  void NoteStreamOrdered(Block& block) const;
  // The driver has freed what that context held.
  void ForgetContext(const Owner& ended);

  // Of new stream-ordered allocations. It retires with the side stream, and is never destroyed.
  std::atomic<Pool*> pool = nullptr;
  std::atomic<Membership*> membership = nullptr;
  std::atomic<Bytes> pager_bytes = 0;       // What the process's pagers hold here.
  std::atomic<bool> keeps_primary = false;  // Whether we have retained that context.

 private:
  std::unique_ptr<Block> NewBlock(Block::Kind kind, Bytes bytes);
  Block& Keep(std::unique_ptr<Block> block, std::optional<Address> address);
  Block& AllocateSliced(Bytes bytes);
  Block& AllocateOutlasting(Bytes bytes);
  Block& AllocatePinned(Bytes bytes);
  void RetirePool();
  void DestroyEach(const auto& has_ended);
  Bytes CountPages(Address address, Bytes bytes, int change);

  Shared& shared_;
  const Runtime& runtime_;
  const int ordinal_;
  Grant& grant_;
  Placement placement_;
  Learner learner_;

  std::map<const Block*, std::unique_ptr<Block>> blocks_;
  std::vector<Block*> doomed_;
  std::vector<Pool*> retired_pools_;
  std::map<uint64_t, int> shared_pages_;  // How many of the driver's allocations touch each.
  Bytes graph_bytes_ = 0;
  Bytes graph_charge_ = 0;
};

}  // namespace libpager::preload
