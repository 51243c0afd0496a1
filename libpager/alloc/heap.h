#pragma once

#include <array>
#include <map>
#include <memory_resource>
#include <set>

#include "libpager/memory/frame.h"

namespace libpager {

// Cuts blocks out of lent frames, by best fit. A free block carries the fences of the work that
// used it. Programs ask for the same sizes again and again, so a freed block is parked whole, and
// joins its neighbours only when room is short. Not thread-safe.
class Heap {
 public:
  enum class State { kTaken, kParked, kHole };
  struct Block {
    Frame* frame;
    Bytes bytes;
    State state = State::kHole;
    uint64_t freed_at = 0;  // In the caller's time.
    FenceSet work;
  };
  using Blocks = std::pmr::map<Address, Block>;
  using Entry = Blocks::iterator;

  void Add(Frame& frame, uint64_t now);

  // One of the smallest free blocks that hold `bytes`: if there is one, whose work `stream_id` need
  // not wait for.
  std::optional<Entry> Find(Bytes bytes, uint64_t stream_id);
  Address Take(Entry entry, Bytes bytes);

  // The taken block that starts there.
  std::optional<Entry> At(Address address);
  void Free(Entry entry, const FencePtr& end, uint64_t now);

  // Removes the frames that have been wholly free since `time`, with the work on each.
  std::vector<std::pair<Frame*, FenceSet>> RemoveUnused(uint64_t time);

 private:
  struct Hole {
    Bytes bytes;
    Address address;
    Entry entry;

    bool operator<(const Hole& other) const {
      return std::tie(bytes, address) < std::tie(other.bytes, other.address);
    }
  };

  static Hole HoleOf(Entry entry) { return {entry->second.bytes, entry->first, entry}; }
  std::vector<Entry>& ParkedLike(Bytes bytes);
  std::optional<Entry> FindHole(Bytes bytes, uint64_t stream_id) const;
  void Unpark();
  void MakeHole(Entry entry);
  bool AreFreeNeighbours(Entry left, Entry right) const;
  void Join(Entry left, Entry right);

  std::pmr::unsynchronized_pool_resource nodes_;
  Blocks blocks_{&nodes_};
  std::pmr::set<Hole> holes_{&nodes_};
  std::array<std::vector<Entry>, 64> parked_;  // By a hash of their size.
};

}  // namespace libpager
