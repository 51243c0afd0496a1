#include "libpager/plan/host_plan.h"

#include <algorithm>
#include <bit>
#include <boost/multiprecision/cpp_int.hpp>

#include "libpager/os/direct_file.h"
#include "libpager/plan/sources.h"

namespace libpager {

Bytes AutomaticHostBudget(Bytes available) {
  return std::max(DefaultHostBudget(available), 256 * kMiB);
}

// They take up to a sixteenth of the budget, or a fifth of the very smallest.
Staging::Staging(Bytes host_budget)
    : chunk(std::clamp(std::bit_floor(host_budget / 640), kDirectBlock, 2 * kMiB)),
      bounce(RoundUp(chunk / 4, kDirectBlock)) {}

// A little is for what is not counted: our tables, our threads' stacks and the files' headers.
Bytes HostRoom(Bytes host_budget, const Staging& staging) {
  return Less(host_budget, staging.bytes() + host_budget / 256);
}

// With two pages, the disk reads one while the other is copied.
Bytes ReadAheadBytes(Bytes room, Bytes streamed, Bytes largest_page) {
  if (streamed <= room) return 0;
  const Bytes deep_queue = std::min(room / 16, 128 * kMiB);
  return std::max(deep_queue, 2 * largest_page <= room / 2 ? 2 * largest_page : 0);
}

void SpreadKeptPages(std::span<HostCandidate> pages, Bytes room) {
  Bytes all = 0;
  for (const HostCandidate& page : pages) all += page.bytes;
  Bytes seen = 0;
  Bytes kept = 0;
  for (HostCandidate& page : pages) {
    seen += page.bytes;
    const Bytes due = Portion(std::min(room, all), seen, all) + (page.kept ? page.bytes : 0);
    page.kept = kept + page.bytes <= std::min(due, room);
    if (page.kept) kept += page.bytes;
  }
}

Bytes Portion(Bytes whole, Bytes part, Bytes all) {
  return all == 0 ? 0 : static_cast<Bytes>(boost::multiprecision::uint128_t{whole} * part / all);
}

}  // namespace libpager
