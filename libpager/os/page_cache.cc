#include "libpager/os/page_cache.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "libpager/os/mapping.h"

namespace libpager {
namespace {

constexpr long kCachestat = 451;  // Of Linux 6.5, which older headers lack.
constexpr std::chrono::milliseconds kPause{1};

struct CachestatRange {
  uint64_t offset;
  uint64_t bytes;
};

struct CachestatPages {
  uint64_t cached;
  uint64_t dirty;
  uint64_t being_written;
  uint64_t evicted;
  uint64_t recently_evicted;
};

// Only cachestat counts a page that is still being read.
void AwaitArrivals(const File& file, Bytes offset, Bytes bytes) noexcept {
  const Bytes begin = RoundDown(offset, SystemPageBytes());
  const auto end = Clock::now() + kLongestWaitForReadAhead;
  try {
    const FileMapping mapping(file, begin, offset + bytes - begin);
    while (Clock::now() < end) {
      const Bytes arrived = mapping.CachedBytes();
      if (CachedOrArriving(file, offset, bytes) <= arrived) return;
      std::this_thread::sleep_for(kPause);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

std::optional<Bytes> CachedOrArriving(const File& file, Bytes offset, Bytes bytes) noexcept {
  if (bytes == 0) return 0;  // The kernel would take that for all the rest.
  // A filter may kill the process for a call that it does not list.
  if (prctl(PR_GET_SECCOMP) != 0) return {};
  const CachestatRange range{offset, bytes};
  CachestatPages pages{};
  if (syscall(kCachestat, file.descriptor(), &range, &pages, 0) != 0) return {};
  return pages.cached * SystemPageBytes();
}

void DropWithReadAhead(const File& file, Bytes offset, Bytes bytes) noexcept {
  file.DropBlocksFromCache(offset, bytes);
  if (CachedOrArriving(file, offset, bytes).value_or(0) == 0) return;
  AwaitArrivals(file, offset, bytes);
  file.DropBlocksFromCache(offset, bytes);
}

}  // namespace libpager
