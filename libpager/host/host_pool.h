#pragma once

#include "libpager/host/host_arena.h"
#include "libpager/host/registrar.h"
#include "libpager/os/direct_file.h"
#include "libpager/plan/host_plan.h"

namespace libpager {

// All that a pager's models share on the host: its budget, and the threads and memory that their
// bytes pass through. Thread-safe.
class HostPool {
 public:
  // Bytes, by what they hold. All but the last two are the arena's.
  struct Tallies {
    std::atomic<Bytes> kept = 0;
    std::atomic<Bytes> passing = 0;  // Read ahead, for one fill.
    std::atomic<Bytes> overlays = 0;
    std::atomic<Bytes> in_place = 0;  // Copies of tables and experts, which kernels read.
    std::atomic<Bytes> staging = 0;
  };

  // These threads do nothing but wait, so there are many whatever the number of cores.
  static constexpr size_t kDiskThreads = 16;

  HostPool(Link& link, const Options& options, const HostMemory& host = ReadHostMemory());

  Link& link() const { return link_; }
  Registrar& registrar() { return registrar_; }
  const Staging& staging() const { return staging_; }
  Background& disk() { return disk_; }
  HostArena& arena() { return arena_; }
  Tallies& tallies() { return tallies_; }
  const std::shared_ptr<HostLedger>& ledger() const { return ledger_; }

  Bytes budget() const { return budget_; }
  const std::string& reason() const { return reason_; }
  bool is_automatic() const { return is_automatic_; }
  // How much of the models may be kept in pinned memory. The page cache keeps the rest.
  Bytes lockable() const;

  // Whether the driver has ever pinned less than that.
  bool was_refused() const { return was_refused_; }
  void NoteRefusal() { was_refused_ = true; }

  // What is still spare of the RAM that an automatic budget was made for. The program may have
  // taken some since, for a model in memory. It is slow.
  Bytes ReadSpareRam() const;

  // An automatic budget leaves this much to a device whose memory is RAM.
  void LeaveToDevice(Bytes bytes);

  std::shared_ptr<const DirectFile> OpenDirect(std::shared_ptr<const File> file,
                                               FileAccess mode = FileAccess::kRead);
  void WarnOfFailedCopy(const std::string& cause);

  // Unless it is dropped first.
  std::shared_future<void> PlaceInBackground(std::weak_ptr<HostBuffer> buffer);
  void AwaitPlacing();

  // Waits for the RAM that reads and the driver are about to give back. That may take until the
  // device is idle.
  void AwaitReleases();

  void AddTo(pager_stats& stats) const;

 private:
  Link& link_;
  const Bytes available_;
  const bool is_automatic_;
  std::atomic<Bytes> budget_;
  const std::string reason_;
  const Staging staging_;
  const std::shared_ptr<HostLedger> ledger_;
  std::atomic<bool> was_refused_ = false;
  std::atomic<bool> warned_of_buffering_ = false;
  std::atomic<bool> warned_of_copy_ = false;

  Tallies tallies_;
  Registrar registrar_;
  HostArena arena_;
  Background disk_;
  Background placer_;
};

}  // namespace libpager
