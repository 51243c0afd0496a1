#pragma once

#include <vector>

#include "libpager/host/host_arena.h"
#include "libpager/paging/packed_buffer.h"

namespace libpager {

// What a graph takes for granted each time that it runs. The page table sees none of its work.
struct GraphFootprint {
  struct Alias {
    PageId page;
    PageId holder;  // The page of `held` whose frame it is copied into.
  };

  // A copy in a graph holds on to its allocation, and faults on another at the same address.
  struct Place {
    const Page* page;
    Address address;
    uint64_t chunk;

    static Place Of(const Page& page) {
      return {&page, page.address, page.frame != nullptr ? page.frame->chunk : 0};
    }
    bool operator==(const Place&) const = default;
  };

  struct Buffer {
    PackedBufferPtr page;
    // Whose packed bytes it finds there. It copies into the other slots.
    std::vector<std::pair<PageId, PackedPlace>> kept;
  };

  // Pages that the graph only reads, and the last page that it copies into each frame of its ring.
  // So these are held both before and after it runs, and also if it never does.
  std::vector<PageId> held;
  std::vector<PageId> streamed;  // The pages that it copies or decodes into.
  std::vector<Alias> aliases;
  std::vector<Buffer> buffers;
  std::vector<Place> places;  // Of the held pages and the buffers. In an arena they can change.
  std::vector<std::weak_ptr<HostBuffer>> host_buffers;  // That it copies from.
  Bytes device_bytes = 0;                               // That it needs.
  Bytes copied_bytes = 0;
  Bytes decoded_bytes = 0;
  bool uses_sources = false;  // It has their addresses built in, as of `source_version`.
  uint64_t source_version = 0;
};

}  // namespace libpager
