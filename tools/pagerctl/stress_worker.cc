#include "tools/pagerctl/stress_worker.h"

#include <absl/cleanup/cleanup.h>

namespace libpager {
namespace {

// How far a thread may run ahead of the device. Races hide when it is kept close.
constexpr size_t kChecksInFlight = 256;
constexpr Seconds kSlowDelay{200e-6};

std::unique_lock<std::shared_mutex> TakeAlone(StressModel& model) {
  ++model.wanted_alone;
  const absl::Cleanup served = [&] { --model.wanted_alone; };
  return std::unique_lock(model.use);
}

}  // namespace

bool StressWorld::Done() const {
  if (failed) return true;
  return options.operations != 0 ? operations >= options.operations : Clock::now() >= deadline;
}

void StressWorld::NoteMismatch(const std::string& weight) {
  const std::lock_guard lock(report_mutex);
  if (mismatches++ == 0) first_mismatch = weight;
}

void StressWorld::NoteError(const std::string& what) {
  const std::lock_guard lock(report_mutex);
  if (!failed.exchange(true)) error = what;
}

thread_local StressWorker* StressWorker::current_ = nullptr;

StressWorker::StressWorker(StressWorld& world, unsigned number)
    : world_(world),
      random_(ChecksumTerm(world.options.seed, number)),
      consumer_(world.pager.link(), kChecksInFlight) {}

void StressWorker::Run() {
  current_ = this;
  world_.pager.device().AdoptThread();
  try {
    while (!world_.Done()) Act();
  } catch (const std::exception& error) {
    world_.NoteError(error.what());
  }
  try {
    while (!checks_.empty()) FinishOldestCheck();
  } catch (const std::exception& error) {
    world_.NoteError(error.what());
    world_.reads += checks_.size();
    for (const Check& never_passed : checks_) world_.NoteMismatch(*never_passed.weight);
  }
}

void StressWorker::Act() {
  StressModel& model = *world_.models[Below(random_, world_.models.size())];
  if (world_.options.early_unpin) return Use(model, false);
  const uint64_t roll = Below(random_, 200);
  if (roll >= 30) {
    const bool alone = roll < 40;  // A model that one thread runs gets a ring.
    const auto exclusive = alone ? TakeAlone(model) : std::unique_lock<std::shared_mutex>();
    if (!alone && model.wanted_alone > 0) return std::this_thread::yield();
    const auto shared = alone ? std::shared_lock<std::shared_mutex>() : std::shared_lock(model.use);
    return Use(model, alone);
  }
  ++world_.operations;
  if (roll < 10) {
    Audit();
  } else if (roll < 16) {
    ChangeBudget(/*with_no_lease=*/roll == 10);
  } else if (roll < 22) {
    ReplaceStream();
  } else if (roll < 29) {
    const std::shared_lock lock(model.use);
    if (world_.failed) return;
    if (roll == 22) return model.vbar().Unload();
    model.vbar().SetPriority(static_cast<int32_t>(Below(random_, 3)));
  } else {
    const auto lock = TakeAlone(model);
    // A failure is noted under the lock, so that nobody goes on to use the closed model.
    try {
      const std::unique_lock no_allocation(world_.allocating);
      model.Close();
      model.Open(world_.pager);
    } catch (const Error& error) {
      world_.NoteError(error.what());
    }
  }
}

void StressWorker::Use(StressModel& model, bool alone) {
  StressWorld::SharedStream& shared = world_.streams[Below(random_, world_.streams.size())];
  const std::shared_lock lock(shared.use);
  if (world_.Done()) return;
  // On a GPU the null stream has fences of its own kind.
  stream_ = !world_.options.early_unpin && OneIn(random_, 8) ? Stream::kNull : shared.stream->get();
  slow_ = OneIn(random_, 4);
  if (world_.options.early_unpin) return UnpinEarly(model);
  const uint64_t roll = Below(random_, 22);
  if (alone && roll < 11) SetEdit(model);
  if (alone || roll == 0) return Cycle(model);
  if (roll < 8) return RandomSets(model);
  if (roll < 11 && model.cache() != nullptr) return CachedExperts(model);
  if (roll < 14) return Experts(model);
  if (roll < 19) return Write(model);
  if (roll < 21) return Allocate();
  WithoutStream(model);
}

void StressWorker::ChangeBudget(bool with_no_lease) {
  std::vector<std::unique_lock<std::shared_mutex>> models;
  if (with_no_lease) {
    for (const auto& model : world_.models) models.push_back(TakeAlone(*model));
  }
  const Bytes range = world_.full_budget - world_.least_budget;
  const Bytes budget = world_.full_budget - (OneIn(random_, 2) ? 0 : Below(random_, range + 1));
  const std::lock_guard lock(world_.budget_mutex);
  Bytes most = 0;
  try {
    most = world_.SetBudget(budget);
  } catch (const Error& error) {
    if (error.status() == PAGER_ERROR_BUDGET_TOO_SMALL) return;
    throw;
  }
  world_.ceiling = with_no_lease ? most : std::max(world_.ceiling, most);
  if (world_.pager.Stats().device_bytes > world_.ceiling) ++world_.budget_violations;
}

// Its work may still be queued, and the new stream may get the same handle.
void StressWorker::ReplaceStream() {
  StressWorld::SharedStream& shared = world_.streams[Below(random_, world_.streams.size())];
  const std::unique_lock lock(shared.use, std::try_to_lock);
  if (!lock) return;
  try {
    shared.stream.emplace(world_.pager.device());
  } catch (const Error& error) {
    world_.NoteError(error.what());
  }
}

void StressWorker::Audit() {
  world_.pager.CheckInvariants();
  const std::lock_guard lock(world_.budget_mutex);
  if (world_.pager.Stats().device_bytes > world_.ceiling) ++world_.budget_violations;
}

void StressWorker::Read(StressModel& model, const Slice& slice, Address tensor_address,
                        bool slowly) {
  const Manifest& manifest = model.manifest();
  Expect(tensor_address + slice.range.offset, slice.range.bytes, slice.expected,
         manifest.weights()[manifest.tensors()[slice.range.tensor].weight].name, slowly);
}

void StressWorker::Expect(Address address, Bytes bytes, ChecksumWord sum, const std::string& name,
                          bool slowly) {
  if (checks_.size() == kChecksInFlight) FinishOldestCheck();
  consumer_.Read(stream_, (finished_checks_ + checks_.size()) % kChecksInFlight, address, bytes,
                 {.delay = slowly ? kSlowDelay : Seconds()});
  checks_.push_back({world_.pager.link().events().Record(stream_), sum, &name});
}

void StressWorker::FinishOldestCheck() {
  const Check& check = checks_.front();
  world_.pager.link().Wait(*check.done);
  if (consumer_.Result(finished_checks_++ % kChecksInFlight) != check.expected) {
    world_.NoteMismatch(*check.weight);
  }
  ++world_.reads;
  checks_.pop_front();
}

}  // namespace libpager
