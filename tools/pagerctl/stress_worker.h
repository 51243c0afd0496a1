#pragma once

#include <deque>

#include "libpager/alloc/allocator.h"
#include "libpager/os/clock.h"
#include "tools/pagerctl/consumer.h"
#include "tools/pagerctl/stress.h"
#include "tools/pagerctl/stress_model.h"

namespace libpager {

// What the threads of a stress run share.
struct StressWorld {
  struct SharedStream {
    std::shared_mutex use;
    std::optional<OwnedStream> stream;
  };

  StressWorld(const StressOptions& options, Pager& pager) : options(options), pager(pager) {}

  bool Done() const;
  void NoteMismatch(const std::string& weight);
  void NoteError(const std::string& what);

  // Returns the most that the pager may then come to hold.
  Bytes SetBudget(Bytes budget) const {
    const bool follows = most_automatic && budget == full_budget;
    pager.SetBudget(follows ? Budget::kNoLimit : budget);
    return follows ? *most_automatic : budget;
  }

  const StressOptions& options;
  Pager& pager;
  Allocator allocator{pager.loans()};
  std::shared_mutex allocating;  // Allocations could leave a model no room to open in.
  Bytes full_budget = 0;
  Bytes least_budget = 0;
  std::optional<Bytes> most_automatic;  // If the full budget follows the device's free memory.
  Clock::time_point deadline;
  std::optional<PinnedBuffer> noise;  // What write leases write.
  Bytes noise_bytes = 0;
  std::deque<SharedStream> streams;
  std::vector<std::unique_ptr<StressModel>> models;

  // Held to change the budget, and to compare the pager's memory with `ceiling`: the highest budget
  // since a moment at which there was no lease.
  std::mutex budget_mutex;
  Bytes ceiling = 0;

  std::atomic<uint64_t> operations = 0;
  std::atomic<uint64_t> reads = 0;
  std::atomic<uint64_t> busy = 0;
  std::atomic<uint64_t> mismatches = 0;
  std::atomic<uint64_t> budget_violations = 0;
  std::atomic<bool> failed = false;
  std::mutex report_mutex;
  std::string first_mismatch;
  std::string error;
};

// One thread of a stress run.
class StressWorker {
 public:
  StressWorker(StressWorld& world, unsigned number);
  ~StressWorker() { world_.pager.device().Free(routing_on_device_, kRoutingBytes); }
  void Run();

 private:
  using Slice = StressModel::Slice;
  struct Check {
    FencePtr done;
    ChecksumWord expected;
    const std::string* weight;
  };

  static constexpr size_t kPromptIds = size_t{32} * StressModel::kExperts;
  static constexpr Bytes kRoutingBytes = kPromptIds * sizeof(int32_t);
  static thread_local StressWorker* current_;  // An edit runs on the thread that pins.

  // stress_access.cc: ways to use a model.
  void Cycle(StressModel& model);
  void RandomSets(StressModel& model);
  void Experts(StressModel& model);
  void CachedExperts(StressModel& model);
  void Write(StressModel& model);
  void SetEdit(StressModel& model);
  void Allocate();
  void WithoutStream(StressModel& model);
  void UnpinEarly(StressModel& model);
  template <typename Item>
  bool TryPin(StressModel& model, std::span<const Item> items, std::optional<Stream> stream,
              Access access, Lease& lease);
  bool Try(absl::FunctionRef<void()> pin);
  void ReadWeights(StressModel& model, const Lease& lease);
  WeightId AnyWeight(const StressModel& model);
  const std::byte* AnyNoise(Bytes bytes);

  // stress_worker.cc: the loop, the checks, and changes to the world.
  void Act();
  void Use(StressModel& model, bool alone);
  void ChangeBudget(bool with_no_lease);
  void ReplaceStream();
  void Audit();
  void Read(StressModel& model, const Slice& slice, Address tensor_address, bool slowly);
  void Expect(Address address, Bytes bytes, ChecksumWord sum, const std::string& name, bool slowly);
  void FinishOldestCheck();

  StressWorld& world_;
  Random random_;
  Consumer consumer_;
  const PinnedBuffer routing_{world_.pager.link(), kRoutingBytes};
  const Address routing_on_device_ = world_.pager.device().Allocate(kRoutingBytes);
  Stream stream_{};
  bool slow_ = false;
  std::deque<Check> checks_;
  uint64_t finished_checks_ = 0;
};

}  // namespace libpager
