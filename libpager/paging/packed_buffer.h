#pragma once

#include "libpager/memory/frame_store.h"
#include "libpager/paging/bank.h"

namespace libpager {

// A page of packed slots. Like a vbar's pages it keeps its address when it is evicted, where the
// store allows, so a graph that decodes from it stays valid.
struct PackedBufferPage : Page {
  std::optional<AddressRange> range;  // From when it is first given a frame.
  std::optional<Bank> bank;  // If it is an expert cache's instead. Its one slot is then the tables.
};

inline bool HoldsBank(const Frame& frame) {
  const Page* page = frame.holder;
  return page != nullptr && page->held && page->is_buffer() &&
         static_cast<const PackedBufferPage*>(page)->bank;
}

using PackedBufferPtr = std::shared_ptr<PackedBufferPage>;

}  // namespace libpager
