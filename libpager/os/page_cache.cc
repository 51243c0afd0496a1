#include "libpager/os/page_cache.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <vector>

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
bool IsArriving(const File& file, Bytes offset, Bytes bytes) noexcept {
  const Bytes page = SystemPageBytes();
  const Bytes begin = RoundDown(offset, page);
  const Bytes length = RoundUp(offset + bytes, page) - begin;
  try {
    const FileMapping mapping(file, begin, length);
    std::vector<unsigned char> pages(length / page);
    if (mincore(mapping.data(), length, pages.data()) != 0) return false;
    const Bytes arrived = page * std::ranges::count_if(pages, [](int in) { return (in & 1) != 0; });
    return CachedOrArriving(file, offset, bytes) > arrived;
  } catch (const std::exception&) {
    return false;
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
  const auto end = Clock::now() + kLongestWaitForReadAhead;
  while (IsArriving(file, offset, bytes) && Clock::now() < end) {
    std::this_thread::sleep_for(kPause);
  }
  file.DropBlocksFromCache(offset, bytes);
}

}  // namespace libpager
