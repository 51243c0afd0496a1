#include "libpager/alloc/heap.h"

#include <algorithm>

#include "libpager/base/ordering.h"

namespace libpager {
namespace {

constexpr int kCandidates = 8;  // To look at for one that needs no wait.

bool NeedsNoWait(const Heap::Block& block, uint64_t stream_id) {
  return std::ranges::all_of(
      block.work, [&](const FencePtr& fence) { return fence->IsOn(stream_id) || fence->Done(); });
}

}  // namespace

void Heap::Add(Frame& frame, uint64_t now) {
  const Block whole{.frame = &frame, .bytes = frame.bytes, .freed_at = now};
  holes_.insert(HoleOf(blocks_.emplace(frame.address, whole).first));
}

std::vector<Heap::Entry>& Heap::ParkedLike(Bytes bytes) {
  return parked_[(bytes * 0x9e3779b97f4a7c15 >> 32) % parked_.size()];
}

std::optional<Heap::Entry> Heap::FindHole(Bytes bytes, uint64_t stream_id) const {
  auto hole = holes_.lower_bound({bytes, 0});
  for (int tried = 0; tried < kCandidates && hole != holes_.end(); ++tried, ++hole) {
    if (NeedsNoWait(hole->entry->second, stream_id)) return hole->entry;
  }
  return {};
}

std::optional<Heap::Entry> Heap::Find(Bytes bytes, uint64_t stream_id) {
  const std::vector<Entry>& parked = ParkedLike(bytes);
  for (auto next = parked.rbegin(); next != parked.rend() && next - parked.rbegin() < kCandidates;
       ++next) {
    if ((*next)->second.bytes == bytes && NeedsNoWait((*next)->second, stream_id)) return *next;
  }
  if (const std::optional<Entry> ready = FindHole(bytes, stream_id)) return ready;
  Unpark();
  if (const std::optional<Entry> ready = FindHole(bytes, stream_id)) return ready;
  const auto best = holes_.lower_bound({bytes, 0});
  return best != holes_.end() ? std::optional(best->entry) : std::nullopt;
}

// The block keeps its work: if it is freed on another stream, that one may not have waited.
Address Heap::Take(Entry entry, Bytes bytes) {
  Block& block = entry->second;
  if (block.state == State::kParked) {
    std::vector<Entry>& parked = ParkedLike(bytes);
    parked.erase(std::prev(std::find(parked.rbegin(), parked.rend(), entry).base()));
  } else {
    if (block.bytes > bytes) {
      Block rest = block;
      rest.bytes -= bytes;
      holes_.insert(
          HoleOf(blocks_.emplace_hint(std::next(entry), entry->first + bytes, std::move(rest))));
    }
    holes_.erase(HoleOf(entry));
  }
  block.bytes = bytes;
  block.state = State::kTaken;
  return entry->first;
}

std::optional<Heap::Entry> Heap::At(Address address) {
  const auto entry = blocks_.find(address);
  return entry != blocks_.end() && entry->second.state == State::kTaken ? std::optional(entry)
                                                                        : std::nullopt;
}

bool Heap::AreFreeNeighbours(Entry left, Entry right) const {
  return right != blocks_.end() && left->second.state == State::kHole &&
         right->second.state == State::kHole && left->second.frame == right->second.frame;
}

void Heap::Join(Entry left, Entry right) {
  if (Keeps(Ordering::kJoinedBlocksKeepWork)) left->second.work.Add(right->second.work);
  left->second.bytes += right->second.bytes;
  left->second.freed_at = std::max(left->second.freed_at, right->second.freed_at);
  blocks_.erase(right);
}

void Heap::Free(Entry entry, const FencePtr& end, uint64_t now) {
  Block& block = entry->second;
  ParkedLike(block.bytes).push_back(entry);
  block.work.Add(end);
  block.state = State::kParked;
  block.freed_at = now;
}

void Heap::Unpark() {
  for (std::vector<Entry>& parked : parked_) {
    for (; !parked.empty(); parked.pop_back()) MakeHole(parked.back());
  }
}

void Heap::MakeHole(Entry entry) {
  entry->second.state = State::kHole;
  if (const auto next = std::next(entry); AreFreeNeighbours(entry, next)) {
    holes_.erase(HoleOf(next));
    Join(entry, next);
  }
  if (entry != blocks_.begin() && AreFreeNeighbours(std::prev(entry), entry)) {
    const auto right = entry--;
    holes_.erase(HoleOf(entry));
    Join(entry, right);
  }
  holes_.insert(HoleOf(entry));
}

std::vector<std::pair<Frame*, FenceSet>> Heap::RemoveUnused(uint64_t time) {
  Unpark();
  std::vector<std::pair<Frame*, FenceSet>> unused;
  for (auto hole = holes_.begin(); hole != holes_.end();) {
    const Block& block = hole->entry->second;
    if (block.bytes < block.frame->bytes || block.freed_at > time) {
      ++hole;
      continue;
    }
    unused.emplace_back(block.frame, block.work);
    blocks_.erase(hole->entry);
    hole = holes_.erase(hole);
  }
  return unused;
}

}  // namespace libpager
