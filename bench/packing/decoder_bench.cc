// The decoder's output rate on a packed model's own pages, one launch each, as paging runs it.
//
//     pagerctl pack MODEL && decoder_bench MODEL [DEVICE]
#include <cstdio>

#include "libpager/device/open.h"
#include "libpager/device/timers.h"
#include "libpager/host/host_pool.h"
#include "libpager/model/open.h"
#include "libpager/source/cached_pages.h"
#include "tools/pagerctl/baseline.h"

namespace libpager {
namespace {

constexpr Bytes kPage = 16 * kMiB;
constexpr Bytes kMostInput = 2 * kGiB;  // These two are far more than a GPU's cache holds.
constexpr size_t kRingPages = 12;
constexpr int kRuns = 5;

// Uploads packed pages until `input` is full, and returns their jobs.
std::vector<CodecJob> Load(Link& link, const Layout& layout, const CachedPages& pages,
                           Address input, Address ring) {
  std::vector<CodecJob> jobs;
  const PinnedBuffer buffer(link, kPage);
  Bytes used = 0;
  for (PageId id = 0; id < layout.page_count() && used + kPage <= kMostInput; ++id) {
    const CachedPages::Packed& page = pages[id];
    if (page.bytes == 0) continue;
    Recipe recipe;
    pages.Describe(id, 0, recipe);
    RunOnHost(recipe, {buffer.data(), page.bytes});
    const Copy copy{input + used, buffer.data(), page.bytes};
    const Lane::Queued queued = link.Upload(Urgency::kDemand, {}, {&copy, 1}, "a page");
    if (queued.error) std::rethrow_exception(queued.error);
    link.Wait(*queued.fence);
    jobs.push_back({copy.device, page.bytes, ring + jobs.size() % kRingPages * kPage,
                    layout.Payload(id), page.tile_count});
    used += RoundUp(page.bytes, 256);
  }
  return jobs;
}

void Measure(const std::string& path, const Options& options) {
  Log log;
  const std::unique_ptr<Device> device = OpenDevice(options, log);
  Link link(*device, log, options);
  HostPool host(link, options);
  const Manifest model = OpenModel(path);
  const Layout layout(model, kPage);
  const CachedPages pages(model, layout, host);
  const Scratch input(*device, kMostInput);
  const Scratch ring(*device, kRingPages * kPage);
  const std::vector<CodecJob> jobs = Load(link, layout, pages, input.address(), ring.address());
  if (jobs.empty()) Fail(PAGER_ERROR_NOT_FOUND, "{} has no packed pages", Printable(path));

  const OwnedStream stream(*device);
  Timers timers(*device);
  std::vector<Seconds> times;
  for (int run = 0; run < kRuns; ++run) {
    timers.Mark(0, stream.get());
    for (const CodecJob& job : jobs) device->LaunchCodec(stream.get(), Codec::kUnpack, job);
    timers.Mark(1, stream.get());
    Finish(link, stream.get());
    times.push_back(timers.Between(0, 1));
  }
  double output = 0;
  for (const CodecJob& job : jobs) output += static_cast<double>(job.page_bytes);
  std::puts(Format("{:.1f} GB/s, over {} pages", output / Median(times).count() / 1e9, jobs.size())
                .c_str());
}

}  // namespace
}  // namespace libpager

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    std::fputs("usage: decoder_bench MODEL [DEVICE]\n", stderr);
    return 2;
  }
  try {
    libpager::Measure(argv[1], {.device = argc == 3 ? argv[2] : "auto"});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "decoder_bench: %s\n", error.what());
    return 1;
  }
}
