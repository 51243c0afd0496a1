#include "libpager/host/host_pool.h"

namespace libpager {

HostPool::HostPool(Link& link, const Options& options, const HostMemory& host)
    : link_(link),
      available_(host.available),
      is_automatic_(!options.host_budget),
      budget_(options.host_budget.value_or(AutomaticHostBudget(available_))),
      reason_(is_automatic_ ? Format("{} leaves {}", host.limit, FormatSize(available_))
                            : "as set"),
      staging_(budget_),
      ledger_(std::make_shared<HostLedger>(HostRoom(budget_))),
      registrar_(link, options.pinning_budget ? options.pinning_budget : options.host_budget, host),
      arena_(link, ledger_),
      disk_([&link] { link.device().AdoptThread(); }, kDiskThreads),
      placer_([&link] { link.device().AdoptThread(); }) {}

// Where RAM is the device's memory too, the kernel must be free to take it back.
Bytes HostPool::lockable() const {
  const DeviceInfo& device = link_.device().info();
  if (device.is_host || device.is_unified) return 0;
  return std::min(registrar_.budget().limit(), ledger_->limit());
}

Bytes HostPool::ReadSpareRam() const {
  if (!is_automatic_) return std::numeric_limits<Bytes>::max();
  return Less(ReadHostMemory().available, Less(available_, budget_) + ledger_->claimed());
}

void HostPool::LeaveToDevice(Bytes bytes) {
  if (!is_automatic_) return;
  budget_ = AutomaticHostBudget(Less(available_, bytes));
  ledger_->SetLimit(HostRoom(budget_, staging_));
}

std::shared_ptr<const DirectFile> HostPool::OpenDirect(std::shared_ptr<const File> file,
                                                       FileAccess mode) {
  const auto warn = [this](const std::string& message) {
    if (!warned_of_buffering_.exchange(true)) link_.log().Warn(message);
  };
  return std::make_shared<DirectFile>(std::move(file), warn, mode);
}

void HostPool::WarnOfFailedCopy(const std::string& cause) {
  if (link_.device().lost() || warned_of_copy_.exchange(true)) return;
  link_.log().Warn(Format("a page could not be read into RAM, and is read in stages: {}", cause));
}

std::shared_future<void> HostPool::PlaceInBackground(std::weak_ptr<HostBuffer> buffer) {
  return placer_.Submit([buffer = std::move(buffer)] {
    if (const std::shared_ptr<HostBuffer> wanted = buffer.lock()) wanted->Place();
  });
}

void HostPool::AwaitPlacing() {
  placer_.Drain([this] { link_.ThrowIfStalled(); });
}

void HostPool::AwaitReleases() {
  AwaitPlacing();
  disk_.Drain([this] { link_.ThrowIfStalled(); });
  registrar_.AwaitIdle();
  link_.slow_calls().Drain([] {});
}

void HostPool::AddTo(pager_stats& stats) const {
  stats.host_budget_bytes = budget_;
  stats.host_bytes = ledger_->taken() + tallies_.staging;
  stats.peak_host_bytes = ledger_->peak() + tallies_.staging;
}

}  // namespace libpager
