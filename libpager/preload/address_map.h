#pragma once

#include <map>
#include <set>

#include "libpager/preload/block.h"

namespace libpager::preload {

// The program's device addresses: which block each shows, and where its tensors seem to end. Not
// thread-safe.
class AddressMap {
 public:
  struct Place {
    Address base = 0;
    Block* block = nullptr;
  };
  struct Range {
    Address begin;
    Address end;
    bool was_uploaded;  // Otherwise its end is only a guess.
  };

  struct Limits {
    Bytes longest_guess;
    Bytes largest_tensor;
  };

  void Add(Address base, Block& block) { blocks_[base] = &block; }
  void Remove(Address base);

  // Its block is null if there is none.
  Place At(Address address) const;
  // Those that reach into the range, in order.
  std::vector<Place> In(Address begin, Bytes bytes) const;

  // Calls visit(slice, bytes of it in the range). It stops where a tensor must end: at a gap, or
  // at the end of an allocation.
  void ForEachSlice(Address begin, Address end, const auto& visit) const {
    for (Place place = At(begin); begin < end && place.block != nullptr; place = At(begin)) {
      std::vector<Slice>& slices = place.block->slices;
      if (slices.empty()) return;
      for (size_t next = (begin - place.base) / slices[0].bytes;
           next < slices.size() && begin < end; ++next) {
        const Address stop = std::min(end, place.base + slices[next].offset + slices[next].bytes);
        visit(slices[next], stop - begin);
        begin = stop;
      }
      if (!place.block->handle) return;
    }
  }

  void NoteUpload(Address address, Bytes bytes);
  void NoteWrite(Address address, Bytes bytes);

  // What a kernel's argument names, if it points into slices.
  std::optional<Range> Name(Address pointer, const Limits& limits);

 private:
  // Uploads of one size that follow each other count as one, since they may be one tensor's chunks.
  struct Upload {
    Address end;
    Bytes chunk;
  };

  void Forget(Address begin, Address end);
  Address NextNamed(Address pointer, Address limit, Bytes step) const;

  std::map<Address, Block*> blocks_;
  std::map<Address, Upload> uploads_;
  std::set<Address> named_;
};

}  // namespace libpager::preload
