#include "libpager/paging/membership.h"

#include "libpager/os/clock.h"
#include "libpager/paging/pager.h"

namespace libpager {
namespace {

// The end of its first file's path.
std::string NameOfModel(const Manifest& manifest) {
  for (const Tensor& tensor : manifest.tensors()) {
    const auto* extent = std::get_if<FileExtent>(&tensor.origin);
    if (extent == nullptr) continue;
    const std::string& path = extent->file->path();
    return path.substr(path.size() - std::min(path.size(), sizeof(share::Name)));
  }
  return "(in memory)";
}

void Publish(const AddressSpace& space, share::Slot::Model& model) {
  pager_stats stats{};
  space.AddTo(stats);
  model.SetName(NameOfModel(space.manifest));
  model.model_bytes = stats.model_bytes;
  model.budget_bytes = space.share;
  model.device_bytes = stats.device_bytes;
  // An idle model gets a plan for its new share only at its next pin.
  model.resident_bytes = std::min(stats.resident_bytes, space.share);
  model.streamed_bytes_per_step = stats.streamed_bytes_per_step;
  model.uploaded_bytes = stats.uploaded_bytes;
  model.host_waits = stats.host_waits;
}

}  // namespace

Membership::Membership(Pager& pager)
    : pager_(pager),
      lock_(pager.lock()),
      table_(pager.table()),
      scheduler_(pager.scheduler()),
      budget_(pager.budget()) {}

void Membership::Join() {
  Device& device = pager_.device();
  daemon_ = share::Client::Join(*this, device.info().is_host ? "host" : device.info().uuid,
                                pager_.log(), pager_.options().stall_limit);
  if (daemon_ == nullptr) return;
  device.SetMeter(&daemon_->meter());
  if (pager_.options().check || !device.StartSharing()) return;  // Checking poisons pages.
  const Lock lock(lock_);
  sharing_.emplace(table_, scheduler_, budget_.grant(), pager_.link(), lock_);
}

Membership::~Membership() { pager_.device().SetMeter(nullptr); }

void Membership::AdoptThread() noexcept { pager_.device().AdoptThread(); }

void Membership::Obey(Bytes bytes, Bytes ceiling) {
  {
    const Lock lock(lock_);
    budget_.grant().ceiling = ceiling;
    const Bytes before = std::exchange(budget_.grant().bytes, bytes);
    if (before == bytes) return;
    budget_.ApplyInBackground();
    if (bytes > before || bytes > budget_.WorkingSet()) return;
  }
  pager_.loans().RecallLoans();  // Others want all that we can spare.
}

void Membership::Release() {
  pager_.loans().RecallLoans();
  const Lock lock(lock_);
  for (AddressSpace* space : scheduler_.spaces()) {
    if (space->graph_bytes.empty() && space->leases.count() == 0) budget_.Unload(*space);
  }
  budget_.ApplyInBackground();
}

bool Membership::HasQueuedWork() const {
  const auto [space, weight] = pager_.recent_pins().Latest();
  if (space == nullptr || pager_.device().lost()) return false;
  const PageRange pages = space->layout.Pages(weight);
  return pages.size() > 0 && space->pages[pages.begin].reads.Prune() != nullptr;
}

share::Member::State Membership::Look(share::Slot& slot) {
  const pager_stats stats = pager_.Stats();
  slot.uploaded_bytes = stats.uploaded_bytes;
  slot.host_waits = stats.host_waits;
  slot.stalled_microseconds = static_cast<uint64_t>(stats.stalled_seconds * 1e6);
  const DeviceMemory memory =
      pager_.device().lost() ? DeviceMemory{} : pager_.device().ReadMemory();

  const Lock lock(lock_);
  const size_t models = std::min(scheduler_.spaces().size(), slot.models.size());
  for (size_t next = 0; next < models; ++next)
    Publish(*scheduler_.spaces()[next], slot.models[next]);
  slot.model_count = models;
  if (budget_.Allowance() < table_.own_budget()) {  // The working set has sunk.
    budget_.ApplyInBackground();
  }
  const FramePool& pool = table_.pool();
  const Bytes working_set = budget_.WorkingSet();
  // Asking for a model that is only opened could evict the copy that it is about to share.
  Bytes loaded = scheduler_.LoadedBytes();
  for (const AddressSpace* space : scheduler_.spaces())
    loaded -= space->unused && !space->unloaded ? space->layout.bytes() : 0;
  const Bytes unshared =
      Less(std::min(budget_.limit(), budget_.For(loaded)), pool.live_shared_bytes());
  const Bytes own = std::max(
      {table_.own_budget(), table_.device_bytes() - pool.shared_bytes(), budget_.grant().secured});
  // It keeps its working set whatever it gives, so it needs that beside them to be able to give
  // all.
  return {.working_set = working_set,
          .wanted = unshared + (sharing_ && sharing_->has_company() ? working_set : 0),
          .held = own + budget_.grant().stray_bytes,
          .shared = Less(pool.shared_bytes(), budget_.grant().stray_bytes),
          .has_queued_work = HasQueuedWork(),
          .device_free = memory.free,
          .device_total = memory.total};
}

void Membership::Share(AddressSpace& space) {
  auto image = sharing_ ? FindImage(space.manifest, space.layout) : std::nullopt;
  if (!image) return;
  uint64_t model = 0;
  {
    const Lock lock(lock_);
    model = sharing_->Open(space, std::move(*image));
  }
  daemon_->AwaitFrames(model);
}

void Membership::Unshare(const AddressSpace& space) {
  if (sharing_) sharing_->Close(space);
}

// A frame that others have already takes nothing from the device's free memory, or from the grant.
Sharing::Room Membership::RoomToShare() const {
  return {
      .to_take = Less(std::min(budget_.limit(), budget_.grant().ceiling),
                      budget_.For(table_.pool().bytes())),
      .to_give = Less(std::min(budget_.grant().bytes, budget_.Allowance()), budget_.WorkingSet()),
      .is_grant_short = budget_.Allowance() + table_.pool().live_shared_bytes() < budget_.Alone()};
}

void Membership::Hear(std::span<const share::Offer> notes) {
  const Lock lock(lock_);
  if (!sharing_) return;
  const Bytes before = table_.pool().bytes();
  sharing_->Hear(notes, RoomToShare());
  budget_.affordable().bytes += Less(table_.pool().bytes(), before);
  budget_.Apply();
  sharing_->Replan();
  budget_.FitInBackground();
}

void Membership::Speak(share::Speech& speech) {
  // One frame at a time, so that pins get their turn. Whoever waits for them must hear of some
  // soon, although another program's registrations can hold each of the driver's calls up.
  constexpr int kMostGifts = 32;
  const auto end = Clock::now() + std::chrono::milliseconds(5);
  for (int gift = 0; gift < kMostGifts && (gift == 0 || Clock::now() < end); ++gift) {
    lock_.Overcome([this] { return scheduler_.UpdatePlans(); });
    const Lock lock(lock_);
    if (!sharing_) return;
    const Bytes given = sharing_->GiveOne(speech, RoomToShare());
    if (given == 0) break;
    budget_.grant().bytes -= given;
    budget_.Apply();
  }
  lock_.Overcome([&] {
    if (Obstacle planning = scheduler_.UpdatePlans()) return planning;
    // The daemon must not hear that a frame is dropped before it is.
    if (Obstacle unmapping = table_.store().Reap()) return unmapping;
    if (sharing_->Review(speech, RoomToShare())) budget_.ApplyInBackground();
    return Obstacle{};
  });
}

void Membership::StartOver() {
  const Lock lock(lock_);
  if (sharing_) sharing_->StartOver();
  pager_.headroom().LeaveToDaemon();
}

void Membership::RunAlone() {
  const Lock lock(lock_);
  pager_.headroom().StandInForDaemon();
  budget_.grant().bytes = budget_.grant().ceiling = Budget::kNoLimit;
  budget_.ApplyInBackground();
}

// Beyond the pager's own limit there is nothing to ask for: the caller has its own error for that.
Membership::Secured::Secured(Membership& membership, absl::FunctionRef<Bytes()> needed)
    : membership_(membership) {
  share::Client* const daemon = membership.daemon_.get();
  if (daemon == nullptr) return;
  Budget& budget = membership.budget_;
  turn_ = std::unique_lock(membership.securing_);
  for (;;) {
    std::unique_lock lock(membership.lock_);
    const Bytes bytes = needed();
    if (bytes > budget.limit()) return;
    if (bytes <= budget.Allowance()) {
      budget.grant().secured = bytes;
      return;
    }
    lock.unlock();
    if (!daemon->Ask(bytes, share::Client::Urgency::kWorkingSet))
      throw Error(PAGER_ERROR_OUT_OF_MEMORY, daemon->DescribeRefusal(bytes));
  }
}

Membership::Secured::~Secured() {
  if (membership_.daemon_ == nullptr) return;
  const Lock lock(membership_.lock_);
  membership_.budget_.grant().secured = 0;
  membership_.NoteChange();
}

bool Membership::AskForPins(Bytes bytes) try {
  if (daemon_ == nullptr) return false;
  Bytes needed = 0;
  const Secured secured(*this, [&]() {
    needed = budget_.For(bytes);
    return needed <= budget_.Alone() ? needed : 0;
  });
  const Lock lock(lock_);
  if (needed > budget_.Alone()) return false;
  budget_.NotePinned(bytes);
  budget_.Apply();
  return bytes <= table_.own_frame_budget();
} catch (const Error& error) {
  pager_.log().Warn(Format("no room for a pin: {}", error.what()));
  return false;
}

}  // namespace libpager
