#include "libpager/source/decoder_trial.h"

#include <algorithm>
#include <bit>
#include <random>

#include "libpager/base/error.h"
#include "libpager/device/timers.h"
#include "libpager/pack/page_index.h"

namespace libpager {
namespace {

constexpr Bytes kLeastTrial = Bytes{4} * kTileBytes;
constexpr Bytes kLargestTrial = 16 * kMiB;
constexpr const char* kTrialLabel = "the decoder's self-test";

// As in trained weights, each exponent is half as common as the one above. Width 0 does not shrink.
std::vector<std::byte> SampleTile(unsigned width) {
  std::mt19937 random(width);
  std::vector<std::byte> tile(kTileBytes);
  for (size_t at = 0; at < tile.size(); ++at) {
    const uint32_t bits = random();
    const uint32_t exponent = std::countr_zero(bits >> 8 | 1U << 15);
    const bool is_coded = width != 0 && at % width == width - 1;
    tile[at] = static_cast<std::byte>(is_coded ? (bits & (width == 1 ? 0x87 : 0x80)) | exponent << 3
                                               : bits);
  }
  return tile;
}

}  // namespace

Bytes DecoderTrial::ScratchBytes(const Device& device, Bytes page_bytes) {
  return 2 * RoundUp(std::clamp(page_bytes, kLeastTrial, kLargestTrial), device.info().granularity);
}

DecoderTrial::DecoderTrial(Link& link, Bytes page_bytes)
    : link_(link), bytes_(ScratchBytes(link.device(), page_bytes) / 2), buffer_(link, bytes_) {}

PackingRates DecoderTrial::Run(Address scratch, unsigned width) {
  scratch_ = scratch;
  link_.device().LoadKernels();
  link_.StartDecoding();
  Check(Load(std::array{1U, 2U, 4U, 0U}, /*ragged=*/true));
  const CodecJob job = Load({&width, 1}, /*ragged=*/false);
  Check(job);
  const Copy copy{job.page, buffer_.data(), bytes_};
  return {.link = Rate([&] { return link_.Upload(Urgency::kDemand, {}, {&copy, 1}, kTrialLabel); }),
          .decoder = Rate([&] { return link_.Decode(Urgency::kDemand, {}, job, kTrialLabel); })};
}

// Uploads a packed page, a block of each width in turn. A ragged one starts and ends inside tiles.
CodecJob DecoderTrial::Load(std::span<const unsigned> widths, bool ragged) {
  PageIndex index;
  std::vector<std::byte> tiles;
  expected_.clear();
  for (const unsigned width : widths) {
    const std::vector<std::byte> raw = SampleTile(width);
    std::vector<std::byte> stored;
    BlockCoding block = PackBlock(raw, std::max(width, 1U), stored);
    block.raw_bytes = kBlockBytes;
    block.tile_bytes.fill(block.tile_bytes[0]);
    const Bytes skipped = ragged ? 1000 + width : 0;
    for (Bytes left = ragged ? kTileBytes - 2 * skipped : bytes_; left > 0;) {
      const Bytes bytes = std::min(left, kBlockBytes);
      index.Add(block, skipped, bytes, expected_.size());
      for (Bytes done = 0; done < bytes; done += kTileBytes) {
        tiles.insert(tiles.end(), stored.begin(), stored.end());
        std::ranges::copy(
            std::span(raw).subspan(skipped, std::min<Bytes>(bytes - done, kTileBytes)),
            std::back_inserter(expected_));
      }
      left -= bytes;
    }
  }
  index.Write(buffer_.data());
  std::ranges::copy(tiles, buffer_.data() + index.bytes());
  const Copy copy{scratch_, buffer_.data(), index.bytes_with_tiles()};
  Finish(link_.Upload(Urgency::kDemand, {}, {&copy, 1}, kTrialLabel));
  return {scratch_, copy.bytes, scratch_ + bytes_, expected_.size(), index.tiles()};
}

void DecoderTrial::Check(const CodecJob& job) {
  Finish(link_.Decode(Urgency::kDemand, {}, job, kTrialLabel));
  const Copy copy{job.page, buffer_.data(), job.page_bytes};
  Finish(link_.Download({}, {&copy, 1}, kTrialLabel));
  if (!std::equal(expected_.begin(), expected_.end(), buffer_.data())) {
    Fail(PAGER_ERROR_DEVICE, "the decoder gave wrong bytes in its self-test");
  }
}

void DecoderTrial::Note(const Lane::Queued& queued) {
  work_.Add(queued.fence);
  if (queued.error) std::rethrow_exception(queued.error);
}

void DecoderTrial::Finish(const Lane::Queued& queued) {
  Note(queued);
  link_.Wait(work_);
}

// The best of a few, since the program's own work may be running.
double DecoderTrial::Rate(const std::function<Lane::Queued()>& queue) {
  constexpr size_t kRuns = 6;
  Timers timers(link_.device());
  for (size_t run = 0; run <= kRuns; ++run) {
    Note(queue());
    timers.Mark(run, link_.demand_stream());
  }
  Finish(link_.Upload(Urgency::kDemand, {}, {}, kTrialLabel));
  Seconds least = Seconds::max();
  for (size_t run = 0; run < kRuns; ++run) least = std::min(least, timers.Between(run, run + 1));
  return static_cast<double>(bytes_) / std::max(least.count(), 1e-9);
}

}  // namespace libpager
