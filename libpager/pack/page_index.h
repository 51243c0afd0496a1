#pragma once

#include "libpager/pack/block.h"

namespace libpager {

// The start of a packed page, which tells the decoder what the stored tiles after it are.
class PageIndex {
 public:
  static constexpr Bytes kLargestPage = 2 * kGiB - kTileBytes;  // An entry has 32-bit offsets.

  // A run of a block's stored bytes.
  struct Stored {
    Bytes offset;
    Bytes bytes;
  };

  // Has `bytes` of the block, from `offset` on, decoded to `to` in the page. Returns the tiles that
  // hold them, which must follow those of the call before.
  Stored Add(const BlockCoding& block, Bytes offset, Bytes bytes, Bytes to);
  void AddZeros(Bytes bytes, Bytes to);

  size_t tiles() const { return entries_.size(); }
  Bytes bytes() const { return TablesStart() + tables_.size() * sizeof(CodeTable); }
  Bytes bytes_with_tiles() const { return bytes() + stored_bytes_; }
  void Write(std::byte* out) const;

 private:
  Bytes TablesStart() const { return entries_.size() * sizeof(TileEntry) + sizeof(PackTally); }

  std::vector<TileEntry> entries_;  // Their offsets count from the first tile and the first table.
  std::vector<CodeTable> tables_;
  Bytes stored_bytes_ = 0;
};

}  // namespace libpager
