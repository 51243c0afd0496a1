#include "libpager/pack/device_encoder.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr unsigned kRunTiles = 16;  // A run's counts then take the room of its tiles' entries.
constexpr size_t kTimedPages = 32;

// Each lane ends inside a byte, and the tile inside a vector.
constexpr Bytes kMostWasteInTile = kTileLanes * 7 / 8 + sizeof(Vector) - 1;

// Gives the block its code, and returns the most that its tiles can take.
Bytes ChooseCode(const PrefixCode::Counts& counts, BlockCoding& block) {
  const Bytes whole = block.raw_bytes / kTileBytes;
  for (unsigned tile = 0; tile < block.tiles(); ++tile)
    block.tile_bytes[tile] = RoundUp(block.RawBytes(tile), sizeof(Vector));
  const Bytes raw = block.stored_bytes();
  const Bytes counted = std::reduce(counts.begin(), counts.end(), Bytes{0});
  if (counted != whole * kTileBytes / block.width)
    Fail(PAGER_ERROR_DEVICE, "the device miscounted a page");
  if (whole == 0) return raw;
  block.lengths = PrefixCode::BestFor(counts);
  Bytes bits = 0;
  for (size_t byte = 0; byte < counts.size(); ++byte)
    bits += Bytes{counts[byte]} * block.lengths[byte];
  const Bytes coded = whole * (CodesStart(block.width) + kMostWasteInTile) + DivideUp(bits, 8);
  if (coded + sizeof(CodeTable) >= whole * kTileBytes) return raw;
  std::fill_n(block.tile_bytes.begin(), whole, kLaneStartsBytes);  // The device finds their sizes.
  return raw - whole * kTileBytes + coded;
}

}  // namespace

bool DeviceEncoder::CanEncode(const Layout& layout, PageId page) {
  const std::span<const Segment> segments = layout.Segments(page);
  const auto is_aligned = [](const Segment& segment) {
    return segment.is_padding || segment.vbar_offset % sizeof(Vector) == 0;
  };
  return layout.Size(page) <= PageIndex::kLargestPage && layout.Payload(page) >= kTileBytes &&
         std::ranges::all_of(segments, is_aligned);
}

DeviceEncoder::DeviceEncoder(Link& link, const Manifest& manifest, const Layout& layout)
    : device_(link.device()),
      manifest_(manifest),
      layout_(layout),
      starts_(LayOutNotes()),
      notes_(link, starts_.back()),
      notes_on_device_(device_.AddressOfPinned(notes_.data())),
      lane_("encoder", Lane::Direction::kDecode, device_, link.events(), nullptr) {
  device_.LoadKernels();
  link.StartDecoding();
}

std::vector<DeviceEncoder::Piece> DeviceEncoder::PiecesOf(PageId page) const {
  std::vector<Piece> pieces;
  for (const Segment& segment : layout_.Segments(page)) {
    const unsigned width =
        segment.is_padding ? 0 : CodedWidth(manifest_.tensors()[segment.tensor].dtype);
    for (Bytes done = 0; done < segment.bytes;) {
      if (pieces.empty() || pieces.back().tensor != segment.tensor ||
          pieces.back().width != width || pieces.back().bytes == kBlockBytes) {
        pieces.push_back(
            {segment.tensor, segment.vbar_offset + done - layout_.Start(page), 0, width});
      }
      const Bytes more = std::min(segment.bytes - done, kBlockBytes - pieces.back().bytes);
      pieces.back().bytes += more;
      done += more;
    }
  }
  return pieces;
}

std::vector<CountedRun> DeviceEncoder::RunsOf(PageId page) const {
  std::vector<CountedRun> runs;
  for (const Piece& piece : PiecesOf(page)) {
    const unsigned whole = piece.width == 0 ? 0 : piece.bytes / kTileBytes;
    for (unsigned tile = 0; tile < whole; tile += kRunTiles) {
      runs.push_back({static_cast<unsigned>(piece.offset + Bytes{tile} * kTileBytes),
                      std::min(kRunTiles, whole - tile), piece.width});
    }
  }
  return runs;
}

// If every piece that can be is coded.
Bytes DeviceEncoder::IndexBytes(PageId page) const {
  Bytes bytes = sizeof(PackTally);
  for (const Piece& piece : PiecesOf(page)) {
    bytes += DivideUp(piece.bytes, kTileBytes) * sizeof(TileEntry);
    if (piece.width != 0 && piece.bytes >= kTileBytes) bytes += sizeof(CodeTable);
  }
  return bytes;
}

std::vector<Bytes> DeviceEncoder::LayOutNotes() const {
  std::vector<Bytes> starts{0};
  for (PageId page = 0; page < layout_.page_count(); ++page) {
    const Bytes either = std::max(RunsOf(page).size() * sizeof(CountedRun), IndexBytes(page));
    starts.push_back(starts.back() + sizeof(PackTally) + (CanEncode(layout_, page) ? either : 0));
  }
  return starts;
}

Lane::Queued DeviceEncoder::Count(PageId page, Address address, const FenceSet& after) {
  const std::vector<CountedRun> runs = RunsOf(page);
  if (runs.empty()) return {};
  const CodecJob job{notes_on_device_ + starts_[page] + sizeof(PackTally),
                     runs.size() * sizeof(CountedRun), address, layout_.Size(page), runs.size()};
  std::memcpy(Notes(page) + sizeof(PackTally), runs.data(), job.packed_bytes);
  return lane_.Run(after, [&] { device_.LaunchCodec(lane_.stream(), Codec::kCount, job); });
}

DeviceEncoder::Shape DeviceEncoder::MakeCodes(PageId page) const {
  const auto* run = reinterpret_cast<const CountedRun*>(Notes(page) + sizeof(PackTally));
  PageIndex index;
  Bytes tiles = 0;
  for (const auto& [tensor, offset, bytes, width] : PiecesOf(page)) {
    if (width == 0) {
      index.AddZeros(bytes, offset);
      continue;
    }
    PrefixCode::Counts counts{};
    for (Bytes tile = 0; tile < bytes / kTileBytes; tile += kRunTiles, ++run)
      std::ranges::transform(counts, run->counts, counts.begin(), std::plus());
    BlockCoding block{static_cast<uint32_t>(bytes), width};
    tiles += ChooseCode(counts, block);
    index.Add(block, 0, bytes, offset);
  }
  const Bytes bytes = RoundUp(index.bytes() + tiles, sizeof(Vector));
  if (!Shrinks({layout_.Payload(page), bytes})) return {};
  index.Write(Notes(page) + sizeof(PackTally));
  return {bytes, index.tiles()};
}

Lane::Queued DeviceEncoder::Encode(PageId page, const CodecJob& job, const FenceSet& after) {
  const Stream stream = lane_.stream();
  const std::byte* index = Notes(page) + sizeof(PackTally);
  const Bytes tally_offset = job.tiles * sizeof(TileEntry);
  const unsigned index_bytes = reinterpret_cast<const PackTally*>(index + tally_offset)->end;
  std::memset(Notes(page), 0, sizeof(PackTally));
  return lane_.Run(after, [&] {
    const bool is_timed = timed_.size() < kTimedPages;
    device_.Upload(stream, job.packed, index, index_bytes);
    device_.LaunchCodec(stream, Codec::kPack, job);
    if (is_timed) timers_.Mark(2 * timed_.size(), stream);
    device_.LaunchCodec(stream, Codec::kVerify, job);
    if (is_timed) timers_.Mark(2 * timed_.size() + 1, stream);
    if (is_timed) timed_.push_back(job.page_bytes);
    device_.Download(stream, Notes(page), job.packed + tally_offset, sizeof(PackTally));
  });
}

bool DeviceEncoder::IsVerified(PageId page, size_t tiles) const {
  return reinterpret_cast<const PackTally*>(Notes(page))->verified == tiles;
}

double DeviceEncoder::DecoderRate() {
  for (size_t& next = read_timings_; next < timed_.size() && timers_.IsReached(2 * next + 1);
       ++next) {
    const double seconds = std::max(timers_.Between(2 * next, 2 * next + 1).count(), 1e-9);
    decoder_rate_ = std::max(decoder_rate_, static_cast<double>(timed_[next]) / seconds);
  }
  return decoder_rate_;
}

}  // namespace libpager
