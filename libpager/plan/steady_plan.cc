#include "libpager/plan/steady_plan.h"

#include "libpager/os/direct_file.h"
#include "libpager/plan/host_plan.h"
#include "libpager/plan/packed_plan.h"
#include "libpager/plan/packing_choice.h"

namespace libpager {
namespace {

// It packs, may correct itself once it has seen a packed step, and may give up.
constexpr int kMostSwitches = 3;

// Pages get their copies in order of use, while there is room.
SteadyPlan GiveCopies(const Plan& wanted, const DevicePlanner::Planned& planned, Bytes room,
                      bool reads_cache) {
  SteadyPlan steady{wanted};
  Plan& plan = steady.plan;
  std::vector<bool> has_copy(planned.layout.page_count());
  for (const Fill& fill : plan.fills) {
    const PageId page = fill.page;
    if (!fill.streams() || has_copy[page] || IsKeptPacked(wanted, page)) continue;
    const Bytes raw = planned.layout.Payload(page);
    const Bytes packed = wanted.packed.empty() ? 0 : wanted.packed[page].streamed_bytes;
    const bool is_registered = page < planned.registered_pages;
    const bool wants_copy = packed > 0 || (!is_registered && planned.copies_raw_pages);
    const Bytes copy = RoundUp(packed > 0 ? packed : raw, kDirectBlock);
    if (wants_copy && planned.pins_pages && steady.pinned_bytes + copy <= room) {
      has_copy[page] = true;
      steady.pinned_bytes += copy;
      continue;
    }
    const bool is_cached = reads_cache && packed > 0;
    steady.file_bytes += is_cached ? packed : raw;
    ++steady.file_pages;
    if (!is_registered) steady.staged_bytes += is_cached ? packed : raw;
    if (packed == 0 || is_cached) continue;
    steady.lacked_ram = true;
    plan.packed[page] = {};
    plan.streamed_bytes += raw - packed;
    plan.decoded_bytes -= raw;
  }
  return steady;
}

SteadyPlan Supply(const Plan& plan, const DevicePlanner::Planned& planned, const HostSupply& host) {
  if (!host.pool) return GiveCopies(plan, planned, host.pinnable, /*reads_cache=*/false);
  const Bytes ahead = ReadAheadBytes(*host.pool, plan.streamed_bytes, planned.layout.unit_bytes());
  SteadyPlan steady =
      GiveCopies(plan, planned, std::min(host.pinnable, *host.pool - ahead), host.has_packed_cache);
  // The pool pins what it reads from disk, and then the raw pages that it keeps, as far as it may.
  if (host.pinnable > 0) {
    steady.staged_bytes =
        Less(std::min(steady.pinned_bytes + steady.file_bytes + ahead, *host.pool), host.pinnable);
  }
  return steady;
}

MeasuredStep Measure(const SteadyPlan& steady, const Layout& layout, const Pace& pace,
                     const HostSupply& host) {
  Seconds whole = SimulateStep(steady.plan, layout, pace, StartsOf(pace.shares)) - pace.pause;
  if (host.pool && host.disk_rate) {
    const Bytes from_disk = Less(steady.file_bytes + steady.pinned_bytes, *host.pool);
    whole = std::max(whole, Seconds(static_cast<double>(from_disk) / *host.disk_rate));
  }
  const Seconds decoding(static_cast<double>(steady.plan.decoded_bytes) / pace.decoder_rate);
  return {pace.compute + decoding, whole};
}

// Two steps in a row must speak for another plan.
bool Switches(PackingChoice& choice, MeasuredStep step) {
  if (choice.Observe(step)) return true;
  return choice.is_in_doubt() && choice.Observe(step);
}

}  // namespace

SteadyPlan FindSteadyPlan(const DevicePlanner::Planned& planned, const Pace& pace,
                          const HostSupply& host, bool always_packs) {
  if (planned.plans.front().fills.empty())
    return Supply(OnDemand(planned.layout, *planned.cycle), planned, host);
  PackingChoice choice(always_packs);
  choice.NoteDecoderRate(pace.decoder_rate);
  bool lacked_ram = false;
  for (int switches = 0;; ++switches) {
    choice.Choose(planned.plans, planned.layout, {pace.shares.begin(), pace.shares.end()});
    SteadyPlan steady = Supply(choice.plan(), planned, host);
    lacked_ram |= steady.lacked_ram;
    steady.lacked_ram = lacked_ram;
    // Once packing has disappointed it, it tries again ever more rarely.
    const bool has_given_up = switches > 0 && steady.plan.buffers.empty();
    if (has_given_up || switches == kMostSwitches || !choice.wants_observations() ||
        !Switches(choice, Measure(steady, planned.layout, pace, host)))
      return steady;
  }
}

}  // namespace libpager
