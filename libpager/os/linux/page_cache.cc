#include "libpager/os/page_cache.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <thread>
#include <vector>

#include "libpager/os/clock.h"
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
  const auto end = Clock::now() + kLongestWaitForReadAhead;
  try {
    while (Clock::now() < end) {
      const std::optional<Bytes> arrived = CachedBytes(file, offset, bytes);
      if (CachedOrArriving(file, offset, bytes) <= arrived) return;
      std::this_thread::sleep_for(kPause);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

std::optional<Bytes> CachedBytes(const File& file, Bytes offset, Bytes bytes) {
  const Bytes page = SystemPageBytes();
  const FileMapping mapping(file, RoundDown(offset, page), offset % page + bytes);
  std::vector<unsigned char> pages(DivideUp(mapping.span().size(), page));
  if (mincore(mapping.data(), mapping.span().size(), pages.data()) != 0)
    FailTo("examine", "the page cache");
  return page * std::ranges::count_if(pages, [](int state) { return (state & 1) != 0; });
}

std::optional<Bytes> CachedOrArriving(const File& file, Bytes offset, Bytes bytes) noexcept {
  if (bytes == 0) return 0;  // The kernel would take that for all the rest.
  // A filter may kill the process for a call that it does not list.
  if (prctl(PR_GET_SECCOMP) != 0) return {};
  const CachestatRange range{offset, bytes};
  CachestatPages pages{};
  if (syscall(kCachestat, file.descriptor().get(), &range, &pages, 0) != 0) return {};
  return pages.cached * SystemPageBytes();
}

// The kernel drops whole folios only, so one that straddles two ranges goes with the later.
void DropFromCache(const File& file, Bytes offset, Bytes bytes) noexcept {
  const Bytes page = SystemPageBytes();
  const Bytes largest_folio = std::min(page * (page / sizeof(void*)), std::bit_ceil(bytes));
  const Bytes begin = RoundDown(offset, std::max(page, largest_folio));
  DropBlocksFromCache(file, begin, RoundDown(offset + bytes, page) - begin);
  if (offset + bytes == file.size()) DropBlocksFromCache(file, file.size() - 1, 1);
}

void DropBlocksFromCache(const File& file, Bytes offset, Bytes bytes) noexcept {
  if (bytes == 0) return;  // The kernel would take that for all the rest.
  const Bytes page = SystemPageBytes();
  const Bytes begin = RoundDown(offset, page);
  posix_fadvise(file.descriptor().get(), static_cast<off_t>(begin),
                static_cast<off_t>(RoundUp(offset + bytes, page) - begin), POSIX_FADV_DONTNEED);
}

void DropWithReadAhead(const File& file, Bytes offset, Bytes bytes) noexcept {
  DropBlocksFromCache(file, offset, bytes);
  if (CachedOrArriving(file, offset, bytes).value_or(0) == 0) return;
  AwaitArrivals(file, offset, bytes);
  DropBlocksFromCache(file, offset, bytes);
}

}  // namespace libpager
