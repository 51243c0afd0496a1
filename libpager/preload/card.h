#pragma once

#include <map>
#include <memory>

#include "libpager/preload/learner.h"

namespace libpager::preload {

class Membership;
class Pool;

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
  // For memory that must be the driver's own. `undo` frees it.
  Block& AllocateNative(Bytes bytes, const NativeCall& allocate,
                        const std::function<void(Pointer)>& undo);
  Block& AllocateInGraph(Bytes bytes, const NativeCall& allocate);
  Block& CreateHandle(Bytes bytes, const AllocationProperties& properties);
  Block* FindHandle(MemoryHandle handle) const;

  // Takes part of the budget for memory that cannot move, and spills what is in its way.
  [[nodiscard]] bool Charge(Bytes bytes);
  // Keeps a block's one frame where it is from now on, and returns it. Nothing if that cannot be.
  std::optional<MemoryHandle> Fix(Block& block);

  // An allocation must have left the address map, and the work that uses it must have finished.
  // The driver's own memory is only taken off the count.
  void Destroy(Block& block) noexcept;
  // The same, for a block whose work cannot be waited for yet.
  void DestroyLater(Block& block) { doomed_.push_back(&block); }
  std::vector<Block*> TakeDoomed() { return std::exchange(doomed_, {}); }

  void TrimGraphMemory();
  // The driver has freed what that context held. `created` is null for the primary one.
  void ForgetContext(Context created);

  // Of stream-ordered allocations. It goes with the workbench, and is never destroyed either.
  std::atomic<Pool*> pool = nullptr;
  std::atomic<Membership*> membership = nullptr;
  std::atomic<Bytes> pager_bytes = 0;       // What the process's pagers hold here.
  std::atomic<bool> keeps_primary = false;  // Whether we have retained that context.

 private:
  std::unique_ptr<Block> NewBlock(Block::Kind kind, Bytes bytes);
  Block& Keep(std::unique_ptr<Block> block, std::optional<Address> address);
  Block& AllocateSliced(Bytes bytes);
  Block& AllocatePinned(Bytes bytes);
  Bytes CountPages(Address address, Bytes bytes, int change);

  Shared& shared_;
  const Runtime& runtime_;
  const int ordinal_;
  Grant& grant_;
  Placement placement_;
  Learner learner_;

  std::map<const Block*, std::unique_ptr<Block>> blocks_;
  std::map<MemoryHandle, Block*> handles_;
  std::vector<Block*> doomed_;
  std::vector<Pool*> retired_pools_;
  std::map<uint64_t, int> shared_pages_;  // How many of the driver's allocations touch each.
  Bytes graph_bytes_ = 0;
  Bytes graph_charge_ = 0;
};

}  // namespace libpager::preload
