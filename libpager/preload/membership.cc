#include "libpager/preload/membership.h"

#include "libpager/preload/settling.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {
namespace {

// It asks for this much beyond its allocations, so that the driver's own needs spill nothing.
constexpr Bytes kSlacksInBudget = 32;
constexpr Bytes kMostSlack = 256 * kMiB;

constexpr int kMostAsks = 4;  // For one allocation, which may also fail for a reason of its own.

Bytes SlackOf(const Placement& placement) {
  return placement.can_move() ? std::min(placement.capacity() / kSlacksInBudget, kMostSlack) : 0;
}

}  // namespace

Membership* Membership::Join(Shim& shim, Card& card) {
  std::unique_ptr<Membership> made(new Membership(shim, card));
  const std::string uuid = card.runtime().driver().UuidOf(card.ordinal());
  made->client_ = share::Client::Join(*made, uuid, shim.log, shim.settings.patience);
  if (made->client_ == nullptr) return nullptr;
  card.grant().SetMeter(made->client_->meter());
  const Lock lock(shim.mutex);
  card.placement().CountOverhead();
  return made.release();
}

void Membership::AdoptThread() noexcept {
  int mode = kCaptureModeRelaxed;
  card_.runtime().driver().cuThreadExchangeStreamCaptureMode(&mode);
}

bool Membership::Ask(Bytes bytes, bool could_spill) {
  const Bytes needed = card_.grant().Held() + RoundUp(bytes, card_.placement().granularity());
  using enum share::Client::Urgency;
  if (could_spill) return client_->Ask(needed + SlackOf(card_.placement()), kWish);
  if (client_->Ask(needed, kWorkingSet)) return true;
  shim_.log.Info(client_->DescribeRefusal(needed));
  return false;
}

void Membership::Obey(Bytes bytes, Bytes /*ceiling*/) {
  card_.grant().SetCap(bytes);
  if (bytes > std::exchange(granted_, bytes)) mover_.Post([this] { Follow(/*was_raised=*/true); });
}

// What comes back keeps its host copy, so that giving way again costs no copy.
void Membership::Follow(bool was_raised) {
  try {
    shim_.LetPagersGiveWay();
    const Lock lock(shim_.mutex);
    Placement& placement = card_.placement();
    if (!placement.has_side_stream()) return;
    placement.MakeRoom(0, Placement::Victims::kAny);
    const int64_t room = placement.Room() - static_cast<int64_t>(card_.grant().awaited);
    if (was_raised)
      placement.Exchange({}, PlanSettling(placement.Movable(/*spilled=*/true), {}, room).in,
                         Mover::Stay::kBrief);
  } catch (const Refusal& refusal) {
    shim_.log.Debug(Format("cannot follow the daemon's grant, after error {}", refusal.result));
  } catch (const std::exception& error) {
    shim_.log.Debug(Format("cannot follow the daemon's grant: {}", error.what()));
  }
}

share::Member::State Membership::Look(share::Slot& slot) {
  const Lock lock(shim_.mutex);
  Placement& placement = card_.placement();
  const Bytes held = card_.grant().Held();
  // Again and again, since nothing can move during a capture.
  if (card_.grant().is_capped() && held > granted_ && !is_following_.exchange(true)) {
    mover_.Post([this] {
      Follow(/*was_raised=*/false);
      is_following_ = false;
    });
  }
  Bytes could_go = card_.pager_bytes;
  for (const Slice* slice : placement.Movable(/*spilled=*/false)) could_go += slice->bytes;
  slot.spilled_bytes = placement.spilled_bytes();
  slot.uploaded_bytes = shim_.report.moved_in.load();
  slot.host_waits = shim_.report.holds.load();
  const DeviceMemory memory =
      placement.has_side_stream() ? placement.side_stream().device().ReadMemory() : DeviceMemory{};
  // How much its pagers could use is theirs to know.
  const Bytes wanted = card_.pager_bytes > 0
                           ? placement.capacity()
                           : held + placement.spilled_bytes() + SlackOf(placement);
  return {.working_set = Less(held, could_go),
          .wanted = std::min(wanted, placement.capacity()),
          .held = held,
          .device_free = memory.free,
          .device_total = memory.total};
}

// Between the answer and the allocation, the grant can fall, or another thread can take the room.
void WithGrant(Card& card, Bytes bytes, bool could_spill, absl::FunctionRef<void()> allocate) {
  for (int asked = 1;; ++asked) {
    Membership* membership = card.membership;
    const bool was_granted = membership != nullptr && membership->Ask(bytes, could_spill);
    try {
      return allocate();
    } catch (const Refusal& refusal) {
      if (refusal.result != kOutOfMemory || !was_granted || asked == kMostAsks) throw;
    }
  }
}

}  // namespace libpager::preload
