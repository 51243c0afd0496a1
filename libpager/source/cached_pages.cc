#include "libpager/source/cached_pages.h"

#include "libpager/base/format.h"
#include "libpager/pack/page_index.h"

namespace libpager {
namespace {

// Adds a segment to a page. Returns false if the caches lack it.
bool AddSegment(const Manifest& model, const CachedTensors& tensors, const Segment& segment,
                Bytes to, PageIndex& index, std::vector<Segment>& tiles) {
  if (segment.is_padding) {
    index.AddZeros(segment.bytes, to);
    return true;
  }
  const std::vector<TensorId>& blocks = tensors.StoredOf(segment.tensor);
  if (blocks.empty()) return false;
  const Bytes begin =
      std::get<FileExtent>(model.tensors()[segment.tensor].origin).offset + segment.tensor_offset;
  for (const TensorId stored : blocks) {
    const CachedBlock& block = tensors.Block(stored);
    const Bytes from = std::max(begin, block.model_offset);
    const Bytes end = std::min(begin + segment.bytes, block.model_end());
    if (from >= end) continue;
    const auto [offset, bytes] =
        index.Add(block.coding, from - block.model_offset, end - from, to + from - begin);
    const Bytes at = tiles.empty() ? 0 : tiles.back().vbar_offset + tiles.back().bytes;
    tiles.push_back({stored, false, offset, at, bytes});
  }
  return true;
}

}  // namespace

CachedTensors::CachedTensors(const Manifest& model) : stored_of_(model.tensors().size()) {
  std::map<const CachedBlock*, TensorId> known;
  for (const Weight& weight : model.weights()) {
    for (const TensorId id : weight.tensors) {
      const auto* extent = std::get_if<FileExtent>(&model.tensors()[id].origin);
      if (extent == nullptr) continue;
      const auto [place, is_new] = caches_.try_emplace(extent->file.get());
      if (is_new) place->second = Cache::Open(extent->file);
      const std::optional<Cache>& cache = place->second;
      if (!cache) continue;
      for (const CachedBlock& block : cache->Covering(extent->offset, model.tensors()[id].bytes)) {
        const auto [stored, is_first] = known.try_emplace(&block, blocks_.size());
        stored_of_[id].push_back(stored->second);
        if (!is_first) continue;
        const std::string name = std::to_string(blocks_.size());
        stored_.Add({.name = name,
                     .bytes = block.coding.stored_bytes(),
                     .origin = FileExtent{cache->file(), block.cache_offset}},
                    name);
        blocks_.push_back(&block);
      }
    }
  }
}

CachedPages::CachedPages(const Manifest& model, const Layout& layout, HostPool& pool)
    : log_(pool.link().log()),
      tensors_(model),
      origins_(tensors_.stored(), pool, /*claim=*/nullptr),
      pages_(layout.page_count()) {
  std::vector<PageIndex> indexes(pages_.size());
  Bytes index_bytes = 0;
  for (PageId page = 0; page < pages_.size(); ++page) {
    if (layout.Size(page) > PageIndex::kLargestPage) continue;
    PageIndex index;
    std::vector<Segment> tiles;
    const bool is_cached = std::ranges::all_of(layout.Segments(page), [&](const Segment& segment) {
      return AddSegment(model, tensors_, segment, segment.vbar_offset - layout.Start(page), index,
                        tiles);
    });
    if (!is_cached || !Shrinks({layout.Payload(page), index.bytes_with_tiles()})) continue;
    pages_[page] = {
        State::kUnwanted, index.bytes_with_tiles(), {}, index.tiles(), std::move(tiles)};
    index_bytes += index.bytes();
    indexes[page] = std::move(index);
  }
  if (index_bytes == 0) return;
  const Bytes tally_bytes = pages_.size() * sizeof(PackTally);
  std::byte* next = pinned_.emplace(pool.link(), tally_bytes + index_bytes).data() + tally_bytes;
  for (PageId page = 0; page < pages_.size(); ++page) {
    if (pages_[page].bytes == 0) continue;
    indexes[page].Write(next);
    pages_[page].index = {next, indexes[page].bytes()};
    next += indexes[page].bytes();
  }
}

void CachedPages::Describe(PageId page, Address to, Recipe& recipe) const {
  const Packed& packed = pages_[page];
  recipe.copies.push_back({to, packed.index.data(), packed.index.size()});
  origins_.Describe({page, packed.tiles, to + packed.index.size()}, recipe);
}

void CachedPages::BeginCheck(PageId page, TransferPtr check) {
  checks_.emplace_back(page, std::move(check));
  pages_[page].state = State::kChecking;
}

void CachedPages::FinishChecks() {
  for (; !checks_.empty(); checks_.pop_front()) {
    const auto& [id, check] = checks_.front();
    if (!check->queued() || check->fences().Prune() != nullptr) return;
    Packed& page = pages_[id];
    if (check->failed()) {
      page.state = State::kAbsent;
    } else if (reinterpret_cast<const PackTally*>(TallyOf(id))->verified == page.tile_count) {
      page.state = State::kChecked;
      ++checked_count_;
    } else {
      page.state = State::kAbsent;
      Distrust(page);
    }
  }
}

void CachedPages::Distrust(const Packed& wrong) {
  if (std::exchange(is_distrusted_, true)) return;
  for (Packed& page : pages_) {
    if (page.state < State::kChecking) page.state = State::kAbsent;
  }
  const Origin& origin = tensors_.stored().tensors()[wrong.tiles.at(0).tensor].origin;
  log_.Warn(Format("the packed cache {} does not match its model, so it is stale or damaged; {}",
                   Printable(std::get<FileExtent>(origin).file->path()), kPackAgain));
}

std::optional<TensorId> CachedPages::StoredOf(TensorId tensor) const {
  const std::vector<TensorId>& blocks = tensors_.StoredOf(tensor);
  return blocks.empty() ? std::nullopt : std::optional(blocks.front());
}

}  // namespace libpager
