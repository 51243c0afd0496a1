#include "libpager/paging/slowdown.h"

namespace libpager {
namespace {

constexpr Bytes kNoticeable = 256 * kMiB;

}  // namespace

std::string DescribeSlowdown(const Counters& step, HostPool& pool) {
  const PinningBudget& pinning = pool.registrar().budget();
  if (step.disk_bytes >= kNoticeable) {
    if (!pool.is_automatic()) return {};
    return Format(
        "each step reads {} from disk, since only {} of RAM can be spared ({}): free some RAM, "
        "or use a smaller model; a cache from `pagerctl pack` makes such reads smaller",
        FormatSize(step.disk_bytes), FormatSize(pool.budget()), pool.reason());
  }
  if (step.staged_bytes < std::max(kNoticeable, step.uploaded_bytes / 4) || pool.lockable() == 0)
    return {};
  const std::string cause = Format("the CPU copies {} in each step", FormatSize(step.staged_bytes));
  if (pinning.is_capped()) {
    return Format(
        "{}, since Windows lets only {} be pinned: free some GPU memory, or use a smaller model",
        cause, FormatSize(pinning.limit()));
  }
  if (pool.was_refused()) {
    return Format(
        "{}, since the driver pins little of RAM, as it does under WSL: free some GPU memory, "
        "or use a smaller model",
        cause);
  }
  if (!pool.is_automatic() || !pinning.is_automatic()) return {};
  return Format(
      "{}, since the {} of RAM that can be spared ({}) has no room to pin that too: free some RAM, "
      "or raise PAGER_HOST_BUDGET",
      cause, FormatSize(pool.budget()), pool.reason());
}

void SlowdownWatch::NoteUncopied(Bytes bytes, HostPool& pool) {
  if (bytes < kNoticeable || !pool.is_automatic() || !pool.registrar().budget().is_automatic() ||
      pool.was_refused() || std::exchange(has_warned_, true))
    return;
  pool.link().log().Warn(
      Format("{} of packed pages cannot stream packed, since the model's locked files fill the {} "
             "of RAM that can be spared ({}): free some RAM, or set PAGER_REGISTRATION=0",
             FormatSize(bytes), FormatSize(pool.budget()), pool.reason()));
}

void SlowdownWatch::EndStep(const Counters& totals, bool was_steady, HostPool& pool) {
  const Counters before = std::exchange(before_, totals);
  if (!was_steady || has_warned_) return;
  const std::string slowdown = DescribeSlowdown(
      {totals.uploaded_bytes - before.uploaded_bytes, totals.staged_bytes - before.staged_bytes,
       totals.disk_bytes - before.disk_bytes},
      pool);
  has_warned_ = !slowdown.empty();
  if (has_warned_) pool.link().log().Warn(slowdown);
}

}  // namespace libpager
