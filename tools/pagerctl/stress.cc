#include "tools/pagerctl/stress.h"

#include <future>

#include "libpager/os/clock.h"
#include "libpager/os/parallel.h"
#include "tools/pagerctl/progress.h"
#include "tools/pagerctl/stress_worker.h"

namespace libpager {
namespace {

constexpr Bytes kModelsOverBudget = 3;
constexpr Bytes kLargestModel = 2 * kGiB;
constexpr Bytes kFewestPages = 8;  // In a budget.

// Sized by the device's pages, so that models come out with pages of several sizes.
Bytes UsualBudget(const StressOptions& options, const DeviceInfo& device) {
  return Bytes{128} * options.models * std::max(device.granularity, 16 * kKiB);
}

void Populate(StressWorld& world) {
  const StressOptions& options = world.options;
  Device& device = world.pager.device();
  const Bytes page = device.info().granularity;
  const Bytes usual = UsualBudget(options, device.info());
  const bool as_share = options.budget.find('%') != std::string::npos;
  Bytes budget = usual;
  if (options.budget == "auto") {
    world.pager.SetBudget(Budget::kNoLimit);
    budget = world.pager.Stats().budget_bytes;
    world.most_automatic = Less(device.ReadMemory().total, world.pager.headroom().bytes());
  } else if (!options.budget.empty()) {
    budget = ParseSize(options.budget, usual * kModelsOverBudget);
  }
  if (const Bytes total = device.ReadMemory().total; budget > total) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT,
         "a budget of {} is more than the {} of {}: try --budget auto", FormatSize(budget),
         FormatSize(total), device.info().name);
  }
  if (budget < kFewestPages * page) {
    Fail(PAGER_ERROR_BUDGET_TOO_SMALL, "the smallest budget that works is {} ({} bytes){}",
         FormatSizeAtLeast(kFewestPages * page), kFewestPages * page, AskForUnit(budget));
  }
  world.full_budget = budget;
  world.least_budget = std::max(budget / 4, kFewestPages * page);
  world.ceiling = world.SetBudget(budget);

  const Bytes room = std::min(kLargestModel, ReadHostMemory().available / 8 / options.models);
  const Bytes mean =
      std::min((as_share ? usual : budget) * kModelsOverBudget / options.models, room);
  world.noise_bytes = std::min(world.least_budget / 4, mean / 4);
  Random random(options.seed);
  FillRandom(random, {world.noise.emplace(world.pager.link(), world.noise_bytes).data(),
                      world.noise_bytes});
  world.models.resize(options.models);
  ParallelFor(options.models, [&](size_t i) {
    const Bytes bytes = 2 * mean * (i + 1) / (options.models + 1);
    world.models[i] =
        std::make_unique<StressModel>(i, bytes, world.noise_bytes, ChecksumTerm(options.seed, ~i));
  });
  for (const auto& model : world.models) model->Open(world.pager);
  for (unsigned i = 0; i < options.streams; ++i)
    world.streams.emplace_back().stream.emplace(device);
}

void RunWorkers(StressWorld& world, const Progress& progress) {
  std::deque<StressWorker> workers;
  for (unsigned i = 0; i < world.options.threads; ++i) workers.emplace_back(world, i);
  world.deadline =
      Clock::now() + std::chrono::duration_cast<Clock::duration>(Seconds(world.options.seconds));
  std::vector<std::future<void>> threads;
  threads.reserve(workers.size());
  for (StressWorker& worker : workers) {
    threads.push_back(std::async(std::launch::async, [&worker] { worker.Run(); }));
  }
  for (const std::future<void>& thread : threads) {
    while (thread.wait_for(Seconds(0.25)) != std::future_status::ready) {
      progress.Show(
          Format("{} operations, {} mismatches", world.operations.load(), world.mismatches.load()));
    }
  }
  // Closing waits for the writes that are still queued, which the noise must outlive.
  for (const auto& model : world.models) model->Close();
}

}  // namespace

StressResult Stress(const StressOptions& asked) {
  StressOptions options = asked;
  // A steady ring unmaps nothing, so the misuse reads wrong bytes instead of crashing the device.
  if (options.early_unpin) options.threads = options.streams = options.models = 1;
  const Progress progress;
  progress.Show("generating models");
  Pager pager({.device = options.device});
  StressWorld world(options, pager);
  Populate(world);

  const auto start = Clock::now();
  try {
    RunWorkers(world, progress);
    pager.Shut();
  } catch (const Error& error) {
    world.NoteError(error.what());
  }
  const pager_stats stats = pager.Stats();
  return {.device = pager.device().info().name,
          .device_description = pager.device().info().description,
          .memory_path = pager.device().info().path,
          .budget = world.full_budget,
          .time = Clock::now() - start,
          .operations = world.operations,
          .reads = world.reads,
          .busy = world.busy,
          .uploaded_bytes = stats.uploaded_bytes,
          .decoded_bytes = stats.decoded_bytes,
          .mismatches = world.mismatches,
          .budget_violations =
              world.budget_violations +
              (stats.peak_device_bytes > world.most_automatic.value_or(world.full_budget) ? 1 : 0),
          .leaked_bytes = stats.device_bytes,
          .first_mismatch = world.first_mismatch,
          .error = world.error};
}

}  // namespace libpager
