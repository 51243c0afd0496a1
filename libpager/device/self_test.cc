#include "libpager/device/self_test.h"

#include <absl/cleanup/cleanup.h>

#include <array>
#include <future>
#include <thread>

#include "libpager/base/error.h"
#include "libpager/os/clock.h"

namespace libpager {
namespace {

constexpr int kRounds = 3;  // The first warms the driver up, so that the others can catch it out.
constexpr Seconds kLongestUnmap{10e-3};
constexpr Bytes kCountedBytes = 2 * kMiB;  // Less may not show in the driver's free memory.

constexpr int kMostTimedRounds = 8;
// For mapping a page and unmapping it. Without aliases each step pays that, which must not take
// longer than the page's copy. With them each new plan does, which then takes a few steps' time.
constexpr Seconds kSlowestUnaliased{1e-3};
constexpr Seconds kSlowestAliased{5e-3};

using Pattern = std::array<uint64_t, 32>;

// Runs a step of cleaning up, whose failure adds nothing to what is known.
void Quietly(const auto& step) noexcept {
  try {
    step();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

Seconds TimeOf(const auto& step) {
  const auto start = Clock::now();
  step();
  return Clock::now() - start;
}

// One frame, two places to map it, and a stream. Its copies are from pageable memory, since giving
// pinned memory back would wait for the whole device.
class Bench {
 public:
  Bench(Device& device, Bytes bytes, Seconds limit,
        NullStream null_stream = NullStream::kIndependent)
      : device_(device), bytes_(bytes), limit_(limit), stream_(device, null_stream) {
    absl::Cleanup undo = [this] { GiveBack(); };
    done_ = device.CreateEvent();
    base_ = device.Reserve(2 * bytes);
    frame_ = device.Create(bytes);
    std::move(undo).Cancel();
  }
  ~Bench() { GiveBack(); }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;

  Stream stream() const { return stream_.get(); }

  void Map(int place) {
    device_.Map(At(place), *frame_, bytes_);
    mapped_[place] = true;
  }

  void Unmap(int place) {
    device_.Unmap(At(place), bytes_);
    mapped_[place] = false;
  }

  void Release() {
    device_.Release(*frame_, bytes_);
    frame_.reset();
  }

  // Whether what is written at one place is then read at the other.
  bool Carries(int from, int to) {
    Pattern written;
    for (uint64_t& word : written) word = ChecksumTerm(0, words_++);
    const Bytes offset = bytes_ - sizeof written;
    copying_ = true;
    device_.Upload(stream(), At(from) + offset, reinterpret_cast<std::byte*>(&written),
                   sizeof written);
    Finish();
    copying_ = true;
    device_.Download(stream(), reinterpret_cast<std::byte*>(&read_), At(to) + offset, sizeof read_);
    Finish();
    return read_ == written;
  }

  void Finish() {
    device_.Record(*done_, stream());
    for (const auto start = Clock::now(); !device_.Query(*done_); std::this_thread::yield()) {
      if (Clock::now() - start <= limit_) continue;
      stalled_ = true;
      Fail(PAGER_ERROR_STALLED, "the self-test's copy has made no progress for {}",
           FormatDuration(limit_));
    }
    copying_ = false;
  }

 private:
  Address At(int place) const { return *base_ + place * bytes_; }

  void GiveBack() noexcept {
    // Memory that a copy may yet use must stay.
    for (int attempt = 0; attempt < 2 && !stalled_; ++attempt) {
      Quietly([&] {
        if (copying_ && !device_.lost()) Finish();
        for (const int place : {0, 1}) {
          if (mapped_[place]) Unmap(place);
        }
        if (frame_) Release();
      });
    }
    if (base_ && !frame_) device_.Unreserve(*base_, 2 * bytes_);
    if (done_) device_.DestroyEvent(*done_);
  }

  Device& device_;
  const Bytes bytes_;
  const Seconds limit_;
  const OwnedStream stream_;
  std::optional<Event> done_;
  std::optional<Address> base_;
  std::optional<Memory> frame_;
  std::array<bool, 2> mapped_{};
  bool copying_ = false;
  bool stalled_ = false;
  Pattern read_{};
  uint64_t words_ = 0;
};

// Each test returns the fault that it finds, or nothing.
class SelfTest {
 public:
  SelfTest(Device& device, Seconds limit) : device_(device), limit_(limit) {}

  std::string Mappings() const {
    Bench bench(device_, device_.info().granularity, limit_);
    for (int round = 0; round < kRounds; ++round) {
      bench.Map(round % 2);
      if (!bench.Carries(round % 2, round % 2))
        return "a fresh mapping lost what was written to it";
      bench.Unmap(round % 2);
    }
    return "";
  }

  std::string Aliases() const {
    Bench bench(device_, device_.info().granularity, limit_);
    bench.Map(0);
    bench.Map(1);
    return bench.Carries(0, 1) && bench.Carries(1, 0) ? "" : "two mappings of one frame differed";
  }

  // Other programs move the count too, so only one that twice does not move at all is a fault.
  std::string Releases() const {
    for (int round = 0; round < 2; ++round) {
      const Bytes before = device_.ReadMemory().free;
      Bench bench(device_, RoundUp(kCountedBytes, device_.info().granularity), limit_);
      bench.Map(0);
      const Bytes during = device_.ReadMemory().free;
      bench.Unmap(0);
      bench.Release();
      if (during >= before || device_.ReadMemory().free != during) return "";
    }
    return "releasing a frame freed no memory";
  }

  // A stream is held until the unmap returns, or for a while. ROCm unmaps on the null stream.
  std::string Unmaps() const {
    Bench bench(device_, device_.info().granularity, limit_, NullStream::kOrdered);
    for (int round = 0; round < kRounds; ++round) {
      bench.Map(0);
      std::promise<void> unmapped;
      const auto gave_up = std::make_shared<std::atomic<bool>>(false);
      device_.Call(bench.stream(), [gave_up, future = unmapped.get_future().share()] {
        *gave_up = future.wait_for(kLongestUnmap) != std::future_status::ready;
      });
      bench.Unmap(0);
      unmapped.set_value();
      if (!*gave_up) return "";
      bench.Finish();
    }
    return "unmapping waits for unrelated work";
  }

  // Other threads can only add to a time, so the least counts, and a slow one gets more rounds.
  std::string Speed(MemoryPath path, std::optional<MappingTimes>& times) const {
    const bool aliases = path == MemoryPath::kAliased;
    const Seconds slowest = aliases ? kSlowestAliased : kSlowestUnaliased;
    Bench bench(device_, device_.info().granularity, limit_);
    MappingTimes least{Seconds::max(), Seconds::max(), {}, Seconds::max()};
    const auto lower = [](Seconds& time, const auto& step) { time = std::min(time, TimeOf(step)); };
    if (aliases) least.alias = Seconds::max();
    Seconds cost{};
    for (int round = 0; round < (cost > slowest ? kMostTimedRounds : kRounds); ++round) {
      lower(least.map, [&] { bench.Map(0); });
      lower(least.first_use, [&] { bench.Carries(0, 0); });
      if (least.alias) {
        lower(*least.alias, [&] { bench.Map(1); });
        bench.Unmap(1);
      }
      lower(least.unmap, [&] { bench.Unmap(0); });
      cost = std::max(least.map, least.alias.value_or(Seconds())) + least.unmap;
    }
    times = least;
    if (cost <= slowest) return "";
    return Format("mapping and unmapping a page takes {}, and the {} path pays only below {}",
                  FormatDuration(cost), NameOf(path), FormatDuration(slowest));
  }

  // One failed call condemns no path, and a full, lost or stalled device is no better on another.
  std::string Try(const auto& test) const {
    for (bool again = false;; again = true) {
      try {
        return std::invoke(test, *this);
      } catch (const Error& error) {
        if (error.status() != PAGER_ERROR_DEVICE && error.status() != PAGER_ERROR_OUT_OF_ADDRESSES)
          throw;
        if (again) return error.what();
      }
    }
  }

 private:
  Device& device_;
  const Seconds limit_;
};

PathChoice StepDown(SelfTest test, const gpu::Claims& claims) {
  const auto plain = [](const std::string& fault) {
    return PathChoice{MemoryPath::kPlain, "virtual memory failed the self-test: " + fault, true};
  };
  if (!claims.lacks_virtual_memory.empty()) {
    return {MemoryPath::kPlain, "no virtual memory: " + claims.lacks_virtual_memory};
  }
  if (const std::string fault = test.Try(&SelfTest::Mappings); !fault.empty()) return plain(fault);
  std::string reason = claims.distrusts_aliases;
  if (reason.empty()) {
    const std::string fault = test.Try(&SelfTest::Aliases);
    if (fault.empty()) return {MemoryPath::kAliased, ""};
    reason = "aliases failed the self-test: " + fault;
  }
  // Without aliases every step unmaps, so more can go wrong.
  if (const std::string fault = test.Try(&SelfTest::Releases); !fault.empty()) return plain(fault);
  // Every ROCm that is known does that, so it is no fault to warn of.
  if (const std::string fault = test.Try(&SelfTest::Unmaps); !fault.empty())
    return {MemoryPath::kPlain, fault, claims.distrusts_aliases.empty()};
  return {MemoryPath::kUnaliased, reason, claims.distrusts_aliases.empty()};
}

PathChoice UnlessTooSlow(PathChoice choice, SelfTest test) {
  if (choice.path == MemoryPath::kPlain) return choice;
  const std::string fault =
      test.Try([&](const SelfTest& self) { return self.Speed(choice.path, choice.times); });
  return fault.empty() ? choice
                       : PathChoice{MemoryPath::kPlain, fault, !choice.times, choice.times};
}

PathChoice Force(MemoryPath path, SelfTest test, const gpu::Claims& claims) {
  std::string fault = path == MemoryPath::kPlain ? "" : claims.lacks_virtual_memory;
  if (!fault.empty()) fault = "no virtual memory: " + fault;
  if (fault.empty() && path != MemoryPath::kPlain) fault = test.Try(&SelfTest::Mappings);
  if (fault.empty() && path == MemoryPath::kAliased) fault = test.Try(&SelfTest::Aliases);
  if (!fault.empty()) {
    Fail(PAGER_ERROR_UNSUPPORTED, "the {} memory path was asked for, and does not work here: {}",
         NameOf(path), fault);
  }
  return {path, "it was asked for"};
}

}  // namespace

// On a thread of ours, so that a capture which the program has begun is not disturbed.
PathChoice ChooseMemoryPath(Device& device, const gpu::Claims& claims, const Options& options) {
  const auto choose = [&] {
    device.AdoptThread();
    const SelfTest test(device, options.stall_limit);
    if (options.memory_path) return Force(*options.memory_path, test, claims);
    const PathChoice choice = StepDown(test, claims);
    return device.info().wddm ? UnlessTooSlow(choice, test) : choice;
  };
  return std::async(std::launch::async, choose).get();
}

}  // namespace libpager
