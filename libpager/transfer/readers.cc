#include "libpager/transfer/readers.h"

#include <algorithm>
#include <array>

#include "libpager/base/error.h"
#include "libpager/base/ordering.h"
#include "libpager/os/clock.h"
#include "libpager/os/page_cache.h"
#include "libpager/os/process.h"

namespace libpager {
namespace {

constexpr std::chrono::microseconds kLinger{200};

// One thread's staging buffers: it reads into one while the device copies from the other.
class Stager {
 public:
  explicit Stager(HostPool& pool)
      : link_(pool.link()),
        registrar_(pool.registrar()),
        sizes_(pool.staging()),
        allocated_(pool.tallies().staging) {}

  bool HasBuffer() const { return copied_[current_] == nullptr || copied_[current_]->Done(); }

  void AwaitBuffer() {
    if (const FencePtr& copied = copied_[current_];
        copied && Keeps(Ordering::kStagingReuseAfterCopy))
      link_.Wait(*copied);
  }

  void Run(const ReadJob& job) {
    copies_.clear();
    used_ = 0;
    if (link_.device().info().is_host && Keeps(Ordering::kHostReadAfterWork))
      link_.Wait(job.transfer->after());
    for (const Read& read : job.reads) {
      if (read.window != nullptr && registrar_.Await(read.window)) {
        copies_.push_back(read.FromWindow());
        read.window->file->Guarded([&] { Flush(*job.transfer); });
      } else if (link_.device().info().is_host) {
        Fetch(job, read, 0, {reinterpret_cast<std::byte*>(read.to), read.bytes});
      } else {
        Stage(job, read);
      }
    }
    Flush(*job.transfer);
  }

 private:
  void Fetch(const ReadJob& job, const Read& read, Bytes offset, std::span<std::byte> out) {
    const Link::Reading reading(link_, job.transfer->label());
    if (read.direct == nullptr) {
      ReadOrigin(*read.origin, read.offset + offset, out);
    } else if (read.cached != nullptr) {
      read.direct->ReadIntoCache(read.FileOffset() + offset, out);
    } else {
      if (!bounce_) allocated_ += bounce_.emplace(sizes_.bounce).span().size();
      read.direct->Read(read.FileOffset() + offset, out, bounce_->span());
    }
    *job.bytes_read += out.size();
  }

  bool PinBuffers() try {
    memory_.emplace(link_, copied_.size() * sizes_.chunk);
    allocated_ += copied_.size() * sizes_.chunk;
    return true;
  } catch (const Error& error) {
    if (error.status() != PAGER_ERROR_OUT_OF_MEMORY) throw;
    return false;
  }

  // Such a copy waits for its stream, which must hold up no other thread for long.
  void StageUnpinned(const ReadJob& job, const Read& read) {
    std::vector<std::byte> chunk(std::min(read.bytes, sizes_.chunk));
    link_.Wait(job.transfer->after());
    for (Bytes done = 0; done < read.bytes; done += chunk.size()) {
      const Copy copy{read.to + done, chunk.data(),
                      std::min<Bytes>(read.bytes - done, chunk.size())};
      Fetch(job, read, done, {copy.host, copy.bytes});
      link_.Wait(link_.Uploads());
      const Lane::Queued queued = job.transfer->Submit({&copy, 1});
      if (queued.fence != nullptr) link_.Wait(*queued.fence);
      if (queued.error) std::rethrow_exception(queued.error);
    }
  }

  void Stage(const ReadJob& job, const Read& read) {
    if (!memory_ && !PinBuffers()) return StageUnpinned(job, read);
    for (Bytes done = 0; done < read.bytes;) {
      AwaitBuffer();
      std::byte* at = memory_->data() + current_ * sizes_.chunk + used_;
      const Bytes bytes = std::min(read.bytes - done, sizes_.chunk - used_);
      Fetch(job, read, done, {at, bytes});
      copies_.push_back({read.to + done, at, bytes});
      done += bytes;
      used_ += bytes;
      if (used_ == sizes_.chunk) Flush(*job.transfer);
    }
  }

  void Flush(Transfer& transfer) {
    if (copies_.empty()) return;
    const Lane::Queued queued = transfer.Submit(copies_);
    if (used_ > 0) {
      copied_[current_] = queued.fence;
      current_ = (current_ + 1) % copied_.size();
    }
    copies_.clear();
    used_ = 0;
    if (queued.error) std::rethrow_exception(queued.error);
  }

  Link& link_;
  Registrar& registrar_;
  const Staging& sizes_;
  std::atomic<Bytes>& allocated_;
  std::optional<BlockBuffer> bounce_;
  std::optional<PinnedBuffer> memory_;
  std::array<FencePtr, 2> copied_;
  size_t current_ = 0;
  Bytes used_ = 0;
  std::vector<Copy> copies_;
};

}  // namespace

std::shared_ptr<CacheDropper> CacheDropper::For(std::span<const Read> reads) {
  std::shared_ptr<CacheDropper> dropper;
  for (const Read& read : reads) {
    if (!read.leaves_cache) continue;
    if (dropper == nullptr) dropper = std::make_shared<CacheDropper>();
    dropper->extents_.emplace_back(FileExtent{read.extent()->file, read.FileOffset()}, read.bytes);
  }
  return dropper;
}

CacheDropper::~CacheDropper() {
  for (const auto& [extent, bytes] : extents_) DropFromCache(*extent.file, extent.offset, bytes);
}

Readers::~Readers() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  any_job_.notify_all();
  demand_job_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

// The first thread takes demands alone: the others may all be held up behind a slow consumer.
void Readers::StartThreads() {
  const unsigned count = std::clamp(UsableCores() + 1, 3U, Staging::kMostThreads);
  while (threads_.size() < count) {
    threads_.emplace_back([this, demands_only = threads_.empty()] { Run(demands_only); });
  }
}

// Waking a thread can take the waker 50 microseconds, more than the link takes for a chunk. So the
// caller wakes at most one, and each reader that finds more work wakes the next.
void Readers::Post(std::span<ReadJob> jobs) noexcept {
  if (jobs.empty()) return;
  const bool demand = jobs.front().transfer->urgency() == Urgency::kDemand;
  try {
    const Lock lock(mutex_);
    if (threads_.size() < 2) StartThreads();
    for (; !jobs.empty(); jobs = jobs.subspan(1), ++queued_) {
      (demand ? demands_ : prefetches_).push_back(std::move(jobs.front()));
    }
  } catch (...) {
    for (const ReadJob& job : jobs) job.transfer->FinishPart(std::current_exception());
  }
  if (demand) demand_job_.notify_one();
  WakeOne();
}

void Readers::WakeOne() {
  if (queued_ > 0 && lingering_ == 0) any_job_.notify_one();
}

bool Readers::AwaitJob(bool demands_only) {
  // On the host device the cores are wanted for the model.
  if (!demands_only && !link_.device().info().is_host) {
    ++lingering_;
    for (const auto end = Clock::now() + kLinger; queued_ == 0 && Clock::now() < end;) {
      std::this_thread::yield();
    }
    --lingering_;
  }
  const Lock lock(mutex_);
  while (!stopping_ && demands_.empty() && (demands_only || prefetches_.empty())) {
    (demands_only ? demand_job_ : any_job_).wait(mutex_);
  }
  return !stopping_;
}

std::optional<ReadJob> Readers::TakeJob(bool demands_only) {
  const Lock lock(mutex_);
  std::deque<ReadJob>& queue = demands_only || !demands_.empty() ? demands_ : prefetches_;
  if (queue.empty()) return {};
  ReadJob job = std::move(queue.front());
  queue.pop_front();
  --queued_;
  return job;
}

void Readers::Run(bool demands_only) {
  link_.device().AdoptThread();
  Stager stager(pool_);
  while (AwaitJob(demands_only)) {
    std::exception_ptr error;
    std::optional<ReadJob> job;
    try {
      // Before taking a job, which another thread may be free for.
      if (!stager.HasBuffer()) {
        WakeOne();
        stager.AwaitBuffer();
      }
      job = TakeJob(demands_only);
      WakeOne();
      if (job) stager.Run(*job);
    } catch (...) {
      error = std::current_exception();
      if (!job) job = TakeJob(demands_only);
      WakeOne();
    }
    if (!job) continue;
    job->reads.clear();  // The vbar may close once the part is finished, and its windows with it.
    job->dropper.reset();
    job->transfer->FinishPart(error);
  }
}

}  // namespace libpager
