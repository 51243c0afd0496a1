#include "libpager/experts/range_fetcher.h"

#include <bit>
#include <cstring>

namespace libpager {

bool RangeFetcher::Fetch(const ExpertJob& job, Stream stream) {
  ReadIds(job, stream);
  std::vector<uint64_t> slots(map_.experts());
  std::vector<Move> moves;
  uint64_t used = 0;
  bool are_valid = true;
  for (size_t index = 0; index < job.id_count; ++index) {
    std::byte* const number = numbers_->data() + index * job.id_bytes;
    uint64_t id = 0;
    std::memcpy(&id, number, job.id_bytes);
    are_valid &= id < slots.size();
    if (id < slots.size() && slots[id] == 0) {
      slots[id] = job.stack_slot != 0 ? job.stack_slot + id : ++used;
      AddMoves(job, id, slots[id], moves);
    }
    const uint64_t slot = id < slots.size() ? slots[id] : 0;
    std::memcpy(number, &slot, job.id_bytes);
  }
  Copy(moves, stream);
  if (job.slots == 0) return are_valid;
  Pager& pager = vbar_.pager();
  pager.device().Upload(stream, job.slots, numbers_->data(), Bytes{job.id_count} * job.id_bytes);
  const Bytes capacity = std::exchange(capacity_, 0);  // With no fence it cannot be used again.
  uploaded_ = pager.link().events().Record(stream);
  capacity_ = capacity;
  return are_valid;
}

void RangeFetcher::ReadIds(const ExpertJob& job, Stream stream) {
  Pager& pager = vbar_.pager();
  const Bytes bytes = Bytes{job.id_count} * job.id_bytes;
  const auto wait = [&](const FencePtr& fence) {
    FenceSet fences;
    fences.Add(fence);
    pager.lock().Wait(fences, vbar_.space().counters.host_waits, "the routing");
  };
  if (bytes > capacity_) {
    if (uploaded_ != nullptr) wait(uploaded_);  // It reads the buffer that goes.
    capacity_ = 0;
    numbers_.emplace(pager.link(), std::bit_ceil(bytes));
    capacity_ = std::bit_ceil(bytes);
  }
  if (uploaded_ != nullptr) uploaded_->HoldBack(stream);
  pager.device().Download(stream, numbers_->data(), job.ids, bytes);
  wait(pager.link().events().Record(stream));
}

void RangeFetcher::AddMoves(const ExpertJob& job, uint64_t expert, uint64_t slot,
                            std::vector<Move>& moves) const {
  for (uint32_t part = 0; part < job.part_count; ++part) {
    const pager_range& range = map_.RangesOf(job.layer)[expert * job.part_count + part];
    if (range.bytes > 0)
      moves.push_back({range, job.parts[part].bank + slot * job.parts[part].stride});
  }
}

// The parts of one pin are read side by side. One alone needs no more room than any weight does.
void RangeFetcher::Copy(std::span<const Move> moves, Stream stream) {
  for (size_t most = size_t{map_.routed()} * map_.parts(); !moves.empty();) {
    const std::span batch = moves.first(std::min(most, moves.size()));
    std::vector<pager_range> ranges(batch.size());
    std::ranges::transform(batch, ranges.begin(), &Move::from);
    Lease lease;
    try {
      vbar_.Pin(ranges, stream, Access::kRead, lease);
    } catch (const Error& error) {
      most = batch.size() / 2;
      if (most == 0 || !error.lacks_room()) throw;
      continue;
    }
    for (const auto& [from, to] : batch)
      vbar_.pager().device().Copy(stream, to, lease.AddressOf(from.tensor) + from.offset,
                                  from.bytes);
    lease.Unpin();
    moves = moves.subspan(batch.size());
  }
}

}  // namespace libpager
