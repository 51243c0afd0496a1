#include "libpager/paging/comparer.h"

#include <algorithm>
#include <cstring>

#include "libpager/base/format.h"
#include "libpager/os/process.h"

namespace libpager {
namespace {

constexpr unsigned kMostComparers = 4;
constexpr Bytes kComparedAtOnce = 2 * kMiB;
constexpr std::chrono::milliseconds kTimeBetweenSorts{5};

}  // namespace

void Comparer::Start(Page& page) {
  Device& device = link_.device();
  if (!lane_) {
    lane_.emplace(device.info().name + " comparisons", Lane::Direction::kDownload, device,
                  link_.events(), nullptr);
  }
  if (workers_.size() < kMostComparers && workers_.size() < UsableCores())
    workers_.emplace_back(device);
  Worker& worker = workers_[started_++ % workers_.size()];
  worker.thread.Post([this, &worker] { JudgeNext(worker); });
  waiting_.push_back(&page);
}

// A whole model takes seconds. Neither a pin nor memory that is to be given back waits for that.
Page& Comparer::TakeNext() {
  if (const auto now = Clock::now(); now >= sorted_ + kTimeBetweenSorts) {
    std::ranges::stable_partition(waiting_,
                                  [](const Page* page) { return page->pins > 0 || !page->held; });
    sorted_ = now;
  }
  Page& page = *waiting_.front();
  waiting_.pop_front();
  return page;
}

void Comparer::JudgeNext(Worker& worker) noexcept {
  std::unique_lock lock(pagers_lock_);
  if (waiting_.empty()) return;
  Page& page = TakeNext();
  const TransferPtr comparison = page.filling;
  if (page.held) {
    FenceSet reads;
    bool is_equal = false;
    lock.unlock();
    try {
      is_equal = IsEqual(worker, page, DescribeUnderLock(page), reads);
    } catch (const std::exception& error) {
      link_.log().Debug(Format("cannot compare another program's frame: {}", error.what()));
    }
    lock.lock();
    page.reads.Add(reads);
    page.is_private = !is_equal;
    if (!is_equal) pool_.Retire(*page.frame);
  }
  comparison->FinishPart();
}

Recipe Comparer::DescribeUnderLock(const Page& page) {
  const Lock lock(pagers_lock_);
  const Layout& layout = page.space->layout;
  return page.space->source.DescribeForHost(layout.Segments(page.id), layout.Start(page.id));
}

bool Comparer::IsEqual(Worker& worker, const Page& page, const Recipe& recipe, FenceSet& reads) {
  const AddressSpace& space = *page.space;
  const PageId id = page.id;
  const std::string& label = space.source.Label(id);
  if (!worker.buffer) worker.buffer.emplace(link_, kComparedAtOnce);
  const Link::Reading reading(link_, label);
  std::vector<std::byte> expected(page.bytes);  // Its giver left zeros between its tensors.
  RunOnHost(recipe, expected);
  for (Bytes done = 0; done < page.bytes; done += kComparedAtOnce) {
    const Copy copy{page.address + done, worker.buffer->data(),
                    std::min(kComparedAtOnce, page.bytes - done)};
    const Lane::Queued queued = lane_->Submit({}, {&copy, 1}, label);
    reads.Add(queued.fence);
    if (queued.error) std::rethrow_exception(queued.error);
    link_.Wait(*queued.fence);
    if (std::memcmp(copy.host, &expected[done], copy.bytes) == 0) continue;
    link_.log().Info(Format("another program's copy of '{}' differs from the file, and is not used",
                            Printable(label)));
    return false;
  }
  return true;
}

}  // namespace libpager
