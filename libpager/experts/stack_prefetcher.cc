#include "libpager/experts/stack_prefetcher.h"

#include "libpager/base/ordering.h"

namespace libpager {
namespace {

// With fewer, too many of the next layer's experts would cross in vain.
constexpr uint32_t kIdsPerExpert = 32;

}  // namespace

bool StackPrefetcher::Prepare(ExpertJob& job) {
  const std::optional<Ahead> ahead = std::exchange(ahead_, std::nullopt);
  const uint32_t end_of_both = 1 + 2 * map_.experts();
  if (job.is_prompt == 0 || job.id_count < kIdsPerExpert * map_.experts() || job.home_slot != 0 ||
      job.slot_count < end_of_both) {
    return false;
  }
  const Lock lock(vbar_.pager().lock());
  if (vbar_.space().capture != nullptr) return false;
  if (ahead && ahead->layer == job.layer && ahead->bank.lock() == bank_.footprint() &&
      ahead->version == bank_.buffer().bank->version) {
    job.stack_slot = ahead->stack_slot;
    std::ranges::copy(ahead->experts, job.in_stack);
  }
  const uint32_t next = job.layer + 1;
  const bool goes_on =
      next < map_.layers() && sources_.IsReadable(next) && sources_.RawCopyOf(next, 0, 0);
  if (goes_on || job.stack_slot > 1) job.first_slot = std::max(job.first_slot, end_of_both);
  return goes_on;
}

bool StackPrefetcher::AddExpert(const Ahead& ahead, uint32_t expert,
                                std::vector<Recipe>& by_bank) const {
  const PackedBufferPage& buffer = bank_.buffer();
  absl::InlinedVector<Copy, kMostExpertParts> copies;
  for (uint32_t part = 0; part < map_.parts(); ++part) {
    const auto [offset, stride] = buffer.bank->layout.banks[map_.BankOf(part)];
    const Address to = buffer.address + offset + (ahead.stack_slot + expert) * stride +
                       map_.OffsetInSlot(ahead.layer, part);
    const auto copy = sources_.RawCopyOf(ahead.layer, expert * map_.parts() + part, to);
    if (!copy) return false;
    copies.push_back(*copy);
  }
  for (uint32_t part = 0; part < map_.parts(); ++part) {
    if (copies[part].bytes > 0) by_bank[map_.BankOf(part)].copies.push_back(copies[part]);
  }
  return true;
}

// The next pin's kernels bring whatever this leaves out, so a wrong hint costs only time.
void StackPrefetcher::CopyNextLayer(const ExpertJob& job, std::span<unsigned long long> slots,
                                    Stream stream) {
  Ahead ahead{.bank = bank_.footprint(),
              .layer = job.layer + 1,
              .stack_slot = job.stack_slot == 1 ? 1 + map_.experts() : 1};
  PackedBufferPage& buffer = bank_.buffer();
  std::vector<Recipe> by_bank(buffer.bank->layout.banks.size());
  for (uint32_t expert = 0; expert < map_.experts(); ++expert) {
    const uint64_t slot = std::atomic_ref(slots[ahead.layer * map_.experts() + expert]).load();
    if (slot < job.first_slot && AddExpert(ahead, expert, by_bank))
      ahead.experts[expert / 32] |= 1U << expert % 32;
  }
  std::vector<Copy> copies;
  for (Recipe& recipe : by_bank) {
    MergeNeighbours(recipe);
    copies.insert(copies.end(), recipe.copies.begin(), recipe.copies.end());
  }

  Link& link = vbar_.pager().link();
  FenceSet earlier;
  {
    const Lock lock(vbar_.pager().lock());
    if (Keeps(Ordering::kStackCopyAfterWork)) earlier.Add(link.events().Record(stream));
  }
  const Lane::Queued queued = link.Upload(Urgency::kPrefetch, earlier, copies, "the experts");
  const Lock lock(vbar_.pager().lock());
  if (Keeps(Ordering::kStackCopyCountsAsWrite)) buffer.writes.Add(queued.fence);
  vbar_.space().reads_in_place.Add(queued.fence);
  if (queued.error) std::rethrow_exception(queued.error);
  ahead.version = buffer.bank->version + 1;
  ahead_ = ahead;
}

}  // namespace libpager
