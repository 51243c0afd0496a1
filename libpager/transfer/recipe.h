#pragma once

#include "libpager/host/page_copy.h"
#include "libpager/model/manifest.h"

namespace libpager {

// Bytes that the device may not be able to copy by itself.
struct Read {
  Address to;
  Bytes bytes;
  const Origin* origin;
  Bytes offset;  // From the origin. It may run on into the next tensors of a file.
  std::shared_ptr<Window> window;  // If it turns out to be registered, nothing needs reading.
  std::shared_ptr<const DirectFile> direct;  // Its file, if the page cache has no room for it all.
  std::shared_ptr<LockedCopy> locked;        // Pinned memory has these bytes, or soon will.
  std::shared_ptr<CachedCopy> cached;        // The page cache has room for them.
  bool leaves_cache = false;                 // The device's copy is to be the only one.

  const FileExtent* extent() const { return std::get_if<FileExtent>(origin); }
  Bytes FileOffset() const { return extent()->offset + offset; }
  bool is_registered() const {
    return window != nullptr && window->state == Window::State::kRegistered;
  }
  Copy FromWindow() const { return {to, window->At(FileOffset()), bytes, window.get()}; }
};

// How to bring some bytes to the device. What it takes from one source must lie in one allocation
// there.
struct Recipe {
  std::vector<Copy> copies;
  std::vector<Read> reads;
  std::vector<std::shared_ptr<HostBuffer>> buffers;  // Not to be reused before the copies end.
  std::optional<Decoding> decode;                    // Of what the copies and reads bring.

  void AddCopies(const std::shared_ptr<HostBuffer>& buffer, Bytes bytes, Address to);
  bool moves_nothing() const { return copies.empty() && reads.empty(); }
};

// Joins each copy and read to the one before, where both of its sides continue that one.
void MergeNeighbours(Recipe& recipe);

void ReadOrigin(const Origin& origin, Bytes offset, std::span<std::byte> out);

// Runs all but the decoding on this thread. The recipe's addresses are offsets in `out`.
void RunOnHost(const Recipe& recipe, std::span<std::byte> out);

}  // namespace libpager
