#include "libpager/memory/arena.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

namespace libpager {
namespace {

constexpr Bytes kSmallestChunksInArena = 16;
// A smaller arena would lose too much to rounding, and is one chunk.
constexpr Bytes kFewestGranulesToDivide = 128;

}  // namespace

// Half of the arena is one chunk, for wide leases and loans. Those before it end where a frame
// does, since a plan leaves nothing to spare.
Bytes Arena::NextChunkFor(std::span<const Bytes> sizes) const {
  const Bytes rest = Less(size_, open_bytes());
  const Bytes before_last = Less(rest, std::max({size_ / 2, asked_.widest, widened_}));
  const Bytes smallest = std::max(size_ / kSmallestChunksInArena, 2 * sizes.front());
  if (size_ < kFewestGranulesToDivide * granularity_ || before_last < smallest)
    return std::max(rest, RoundUp(sizes.front(), granularity_));
  const Bytes most = std::clamp(open_bytes(), smallest, before_last);
  Bytes bytes = 0;
  for (const Bytes size : sizes) {
    if (bytes + size > most) return RoundUp(bytes, granularity_);
    bytes += size;
  }
  return RoundUp(most, granularity_);
}

std::optional<Obstacle> Arena::Prepare(std::span<const Bytes> sizes) {
  const auto has_hole = [&](const Chunk& chunk) {
    return chunk.holes.FirstFit(sizes.front()).has_value();
  };
  if (std::ranges::any_of(open_, has_hole)) return Obstacle{};
  const Bytes bytes = NextChunkFor(sizes);
  if (!is_growing_ && committed_bytes() + bytes > asked_.budget) return {};
  return Growth(bytes);
}

// If it is growing already, this only waits for that.
Obstacle Arena::Growth(Bytes bytes) {
  return {
      .work = [this, bytes = is_growing_ ? 0 : bytes, made = chunks_made_] { Grow(bytes, made); }};
}

void Arena::Grow(Bytes bytes, uint64_t chunks_made) {
  Chunks added(1);  // Allocated first, so that a throw cannot lose the memory.
  Chunk& chunk = added.front();
  const Lock turn(growing_);
  {
    const Lock lock(lock_);
    if (bytes == 0 || chunks_made != chunks_made_ || committed_bytes() + bytes > asked_.budget)
      return;
    is_growing_ = true;
  }
  const absl::Cleanup finish = [&] {
    const Lock lock(lock_);
    is_growing_ = false;
    if (chunk.address == 0) return;
    chunk.serial = ++chunks_made_;
    committed_bytes_ += chunk.bytes = bytes;
    open_.merge(added, [](const Chunk& a, const Chunk& b) { return a.bytes < b.bytes; });
    limit_ = std::min(std::max(limit_, open_bytes()), asked_.budget);
  };
  chunk.address = holdings_->Take(bytes, [&] { return link_.device().Allocate(bytes); });
  chunk.holes.Add(chunk.address, bytes);
}

void Arena::Create(Frame& frame) {
  for (Chunk& chunk : open_) {
    const std::optional<Address> start = chunk.holes.FirstFit(frame.bytes);
    if (!start) continue;
    chunk.frames[frame.address = *start] = &frame;
    chunk.holes.Take(*start, frame.bytes);
    frame.chunk = chunk.serial;
    return;
  }
}

void Arena::Release(Frame& frame, Bytes bytes) {
  auto chunk = std::ranges::find(open_, frame.chunk, &Chunk::serial);
  if (chunk == open_.end()) chunk = std::ranges::find(closing_, frame.chunk, &Chunk::serial);
  chunk->holes.Add(frame.address + bytes, frame.bytes - bytes);
  if (bytes == 0) chunk->frames.erase(frame.address);
}

void Arena::Map(Page& page) {
  page.address = page.frame->address;
  page.is_committed = true;
}

void Arena::SetSize(Size size) {
  asked_ = size;
  const Bytes bytes = std::min(size.budget, RoundUp(size.wanted, granularity_));
  limit_ = std::exchange(size_, bytes) != bytes ? bytes : std::min(limit_, size.budget);
}

// Nothing if the range leaves the chunk, or meets a frame that must stay.
std::optional<std::vector<Frame*>> Arena::FramesIn(const Chunk& chunk, Address start, Bytes bytes,
                                                   MayGo may_go) {
  if (start + bytes > chunk.address + chunk.bytes) return {};
  std::vector<Frame*> frames;
  for (auto next = chunk.frames.lower_bound(start);
       next != chunk.frames.end() && next->first < start + bytes; ++next) {
    if (!may_go(*next->second)) return {};
    frames.push_back(next->second);
  }
  return frames;
}

// In the emptiest chunk they follow the first hole that allows it, so that holes drift to its end
// and merge.
std::vector<Frame*> Arena::InTheWayOf(Bytes bytes, MayGo may_go) const {
  std::vector<const Chunk*> chunks;
  for (const Chunk& chunk : open_) chunks.push_back(&chunk);
  std::ranges::stable_sort(chunks, std::greater(),
                           [](const Chunk* chunk) { return chunk->holes.bytes(); });
  for (const Chunk* chunk : chunks) {
    for (const auto& [start, size] : chunk->holes) {
      if (auto frames = FramesIn(*chunk, start, bytes, may_go)) return std::move(*frames);
    }
    for (auto last = chunk->frames.rbegin(); last != chunk->frames.rend(); ++last) {
      if (auto frames = FramesIn(*chunk, last->first, bytes, may_go)) return std::move(*frames);
    }
  }
  return {};
}

FrameStore::Stranded Arena::StrandedBytes() const {
  Stranded stranded{Less(size_, open_bytes())};
  Bytes widest = 0;
  for (const Chunk& chunk : open_) {
    Bytes widest_here = 0;
    for (const auto& [start, bytes] : chunk.holes) widest_here = std::max(widest_here, bytes);
    widest = std::max(widest, widest_here);
    stranded.all += chunk.holes.bytes();
    stranded.joinable += chunk.holes.bytes() - widest_here;
  }
  stranded.all -= widest;
  return stranded;
}

void Arena::Close(Chunks::iterator chunk) {
  closing_bytes_ += chunk->bytes;
  closing_.splice(closing_.end(), open_, chunk);
  for (const auto& [address, frame] : chunk->frames) retire_(*frame);
}

// Of those that have no pinned frame, the largest that is not too much, or else the smallest.
void Arena::CloseUntil(Bytes most) {
  while (open_bytes() > most) {
    const auto distance = [excess = open_bytes() - most](const Chunk& chunk) {
      return std::pair(Less(chunk.bytes, excess), Less(excess, chunk.bytes));
    };
    auto best = open_.end();
    for (auto chunk = open_.begin(); chunk != open_.end(); ++chunk) {
      if ((best == open_.end() || distance(*chunk) < distance(*best)) &&
          FramesIn(*chunk, chunk->address, chunk->bytes, std::not_fn(&Frame::pinned))) {
        best = chunk;
      }
    }
    if (best == open_.end()) return;
    Close(best);
  }
}

void Arena::KeepPlaceFor(Bytes bytes, Bytes most) {
  if (std::ranges::none_of(open_, [&](const Chunk& chunk) { return chunk.bytes >= bytes; }))
    CloseUntil(Less(most, RoundUp(bytes, granularity_)));
}

void Arena::Trim() {
  CloseUntil(limit_);
  KeepPlaceFor(std::min(asked_.widest, size_), asked_.budget);
}

void Arena::Widen(Bytes bytes) { KeepPlaceFor(widened_ = bytes, asked_.budget); }

void Arena::TrimUnused() {
  const auto is_retiring = [](const auto& entry) { return entry.second->retiring(); };
  for (auto next = open_.begin(); next != open_.end();) {
    if (const auto chunk = next++; std::ranges::all_of(chunk->frames, is_retiring)) Close(chunk);
  }
}

Obstacle Arena::Reap() {
  Obstacle obstacle = is_growing_ ? Growth(0) : Obstacle{};
  for (auto next = closing_.begin(); next != closing_.end();) {
    const auto chunk = next++;
    if (!chunk->frames.empty()) continue;
    if (!chunk->freeing.valid()) {
      chunk->freeing = link_.slow_calls().Submit([&device = link_.device(), holdings = holdings_,
                                                  address = chunk->address, bytes = chunk->bytes] {
        holdings->GiveBack(bytes, [&] { device.Free(address, bytes); });
      });
    }
    if (Obstacle freeing = UnlessReady(chunk->freeing)) {
      obstacle = {.work = std::move(freeing.work), .awaits_idle = true};
      continue;
    }
    committed_bytes_ -= chunk->bytes;
    closing_bytes_ -= chunk->bytes;
    closing_.erase(chunk);
  }
  return obstacle;
}

bool Arena::IsSound() const {
  return std::ranges::all_of(open_, [](const Chunk& chunk) {
    RangeSet covered = chunk.holes;
    Bytes bytes = covered.bytes();
    for (const auto& [address, frame] : chunk.frames) {
      covered.Add(frame->address, frame->bytes);
      bytes += frame->bytes;
    }
    return bytes == chunk.bytes && covered.FirstFit(chunk.bytes) == chunk.address;
  });
}

}  // namespace libpager
