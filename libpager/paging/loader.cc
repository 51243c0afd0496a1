#include "libpager/paging/loader.h"

#include "libpager/paging/placement.h"

namespace libpager {
namespace {

// Enough to keep the link busy behind a registration, and little for an unload to wait for.
constexpr size_t kPagesOnTheirWay = 64;

}  // namespace

void Loader::Start() {
  if (pager_.options().sync || pager_.options().check) return;
  const std::shared_ptr<void> way = pager_.host().registrar().GiveWay();
  pager_.headroom().Follow(/*now=*/true);
  const Lock lock(pager_.lock());
  if (space_.leases.has_graph()) return;
  thread_.Post([this, way] { KeepLoading(); });
  pager_.BeginUse(space_, 0);
  space_.next_to_load = 0;
}

void Loader::KeepLoading() noexcept try {
  for (std::deque<TransferPtr> on_their_way;;) {
    TransferPtr next;
    pager_.lock().Overcome([&] {
      if (!space_.next_to_load) return Obstacle{};
      Obstacle obstacle = space_.UpdatePlan();
      if (!obstacle) obstacle = PlaceSlots(pager_.table(), space_);
      if (obstacle.awaits_idle) obstacle = {};
      if (!obstacle) next = pager_.table().LoadNext(space_);
      return obstacle;
    });
    if (next == nullptr) return;
    on_their_way.push_back(std::move(next));
    if (on_their_way.size() < kPagesOnTheirWay) continue;
    on_their_way.front()->WaitUntilQueued();
    on_their_way.front()->ThrowIfFailed();
    pager_.link().Wait(on_their_way.front()->fences());
    on_their_way.pop_front();
  }
} catch (const std::exception& error) {
  pager_.log().Debug(Format("loading ahead failed, and is left to the pins: {}", error.what()));
}

}  // namespace libpager
