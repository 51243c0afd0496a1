#include "libpager/paging/victim.h"

#include <algorithm>
#include <ranges>
#include <tuple>

namespace libpager {
namespace {

// Lower goes first.
auto Worth(const Frame& frame, Need need) {
  const AddressSpace& owner = *frame.owner;
  const Page* holder = frame.holder;
  const bool has_bytes = holder != nullptr && holder->held && !holder->is_buffer();
  const bool cached = frame.slot == kNoSlot && has_bytes;
  const bool mapped_already = need.page != nullptr && need.page->frame == &frame;
  return std::tuple(
      StandingOf(frame, need),
      // Which vbar gives way.
      owner.active, owner.priority, owner.last_round,
      // Which of its frames. Two models that take turns come to map nothing anew.
      !mapped_already || (owner.active && has_bytes),
      holder != nullptr && holder->filling != nullptr && !holder->filling->queued(),
      HoldsBank(frame), frame.slot == kNoSlot ? 0 : owner.plan().RankOf(frame.slot), has_bytes,
      // On a tie the latest goes, which is what a cycle needs.
      cached ? owner.cache.Worth(*holder) : 0, cached ? ~holder->last_pinned : 0, frame.serial);
}

}  // namespace

Standing StandingOf(const Frame& frame, Need need) {
  const AddressSpace* asker = need.page != nullptr ? need.page->space : nullptr;
  const AddressSpace& owner = *frame.owner;
  if (&owner == asker)
    return frame.slot == kNoSlot && !HoldsBank(frame) ? Standing::kOwnCache : Standing::kOwnPlan;
  const bool may_grow = asker == nullptr || HasRoomInShare(*asker, need.bytes);
  return may_grow && owner.device_bytes() > owner.share ? Standing::kSurplus
                                                        : Standing::kOthersShare;
}

std::vector<Victim> RankVictims(std::list<Frame>& frames, Need need, size_t most) {
  const auto may_go = [&](const Frame& frame) {
    return frame.owner != nullptr && !frame.pinned() && !(need.unshared && frame.shared);
  };
  const auto weigh = [&](Frame& frame) { return std::pair(Worth(frame, need), &frame); };
  std::vector<decltype(weigh(frames.front()))> least(most);
  auto weighed = frames | std::views::filter(may_go) | std::views::transform(weigh);
  least.erase(std::ranges::partial_sort_copy(weighed, least).out, least.end());
  std::vector<Victim> victims;
  victims.reserve(least.size());
  for (const auto& [worth, frame] : least) victims.push_back({frame, std::get<Standing>(worth)});
  return victims;
}

// A mixture that may not grow has thousands of frames and misses all the time, so one ranking
// serves it for many calls.
Victim ChooseVictim(std::list<Frame>& frames, Need need) {
  constexpr size_t kFramesPerVictim = 128;
  AddressSpace* asker = need.page != nullptr ? need.page->space : nullptr;
  const bool ranks_ahead = asker != nullptr && asker->cache.is_of_mixture() && !need.unshared &&
                           !HasRoomInShare(*asker, need.bytes);
  if (Frame* next = ranks_ahead ? asker->cache.TakeNextVictim() : nullptr)
    return {next, Standing::kOwnCache};
  const std::vector<Victim> victims =
      RankVictims(frames, need, ranks_ahead ? DivideUp(frames.size(), kFramesPerVictim) : 1);
  for (size_t i = 1; i < victims.size() && victims[i].standing == Standing::kOwnCache; ++i) {
    const Page* holder = victims[i].frame->holder;
    if (holder == nullptr || !holder->held) break;  // The next call will find that one.
    asker->cache.AddNextVictim(*holder);
  }
  return victims.empty() ? Victim{} : victims.front();
}

}  // namespace libpager
