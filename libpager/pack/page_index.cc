#include "libpager/pack/page_index.h"

#include <algorithm>
#include <cstring>

namespace libpager {

PageIndex::Stored PageIndex::Add(const BlockCoding& block, Bytes offset, Bytes bytes, Bytes to) {
  Stored stored{block.StartOf(offset / kTileBytes), 0};
  bool needs_table = false;
  for (Bytes start = RoundDown(offset, kTileBytes); start < offset + bytes; start += kTileBytes) {
    const unsigned tile = start / kTileBytes;
    needs_table |= block.IsCoded(tile);
    entries_.push_back({
        .stored = static_cast<unsigned>(stored_bytes_ + stored.bytes),
        .table = static_cast<unsigned>(tables_.size() * sizeof(CodeTable)),
        .to = static_cast<int>(to + start - offset),
        .stored_bytes = block.tile_bytes[tile],
        .width = static_cast<uint16_t>(block.IsCoded(tile) ? block.width : 0),
        .begin = static_cast<uint16_t>(Less(offset, start)),
        .end = static_cast<uint16_t>(std::min<Bytes>(offset + bytes - start, kTileBytes)),
    });
    stored.bytes += block.tile_bytes[tile];
  }
  if (needs_table) tables_.push_back(PrefixCode(block.lengths).Table());
  stored_bytes_ += stored.bytes;
  return stored;
}

void PageIndex::AddZeros(Bytes bytes, Bytes to) {
  for (Bytes start = 0; start < bytes; start += kTileBytes) {
    entries_.push_back({.to = static_cast<int>(to + start),
                        .end = static_cast<uint16_t>(std::min<Bytes>(bytes - start, kTileBytes))});
  }
}

void PageIndex::Write(std::byte* out) const {
  for (TileEntry entry : entries_) {
    entry.stored += bytes();
    entry.table += TablesStart();
    std::memcpy(out, &entry, sizeof entry);
    out += sizeof entry;
  }
  const PackTally tally{.end = static_cast<unsigned>(bytes())};
  std::memcpy(out, &tally, sizeof tally);
  std::ranges::copy(std::as_bytes(std::span(tables_)), out + sizeof tally);
}

}  // namespace libpager
