// Predicts what the pager would do, with the pager's own planning code. No device is touched.
#pragma once

#include "libpager/plan/scenario.h"
#include "libpager/plan/timeline.h"

namespace libpager {

// Paging that slows a step by no more than this counts as costing nothing.
inline constexpr double kNegligibleCost = 0.02;

enum class Limit { kUnknown, kCompute, kLink, kDisk, kMemory };
const char* NameOf(Limit limit);

// A block of the model, or a run of weights between blocks.
struct BlockForecast {
  std::string name;  // Of the block, or of the run's first weight.
  bool is_block = false;
  bool read_in_place = false;
  WeightId first_weight = 0;
  WeightId weight_count = 0;
  Bytes bytes = 0;
  Bytes streamed_bytes = 0;  // Of `bytes`, so before any packing.
};

struct Footprint {
  Bytes resident_bytes = 0;
  Bytes ring_bytes = 0;
  Bytes packed_bytes = 0;
  Bytes pinned_copy_bytes = 0;  // RAM for copies of tables, and of pages that stream.
  // In a steady step.
  Bytes streamed_bytes = 0;
  Bytes decoded_bytes = 0;
  Bytes staged_bytes = 0;

  Bytes device_bytes() const { return resident_bytes + ring_bytes + packed_bytes; }
  void operator+=(const Footprint& other) {
    resident_bytes += other.resident_bytes;
    ring_bytes += other.ring_bytes;
    packed_bytes += other.packed_bytes;
    pinned_copy_bytes += other.pinned_copy_bytes;
    streamed_bytes += other.streamed_bytes;
    decoded_bytes += other.decoded_bytes;
    staged_bytes += other.staged_bytes;
  }
};

// What one device has of one network.
struct PartForecast : Footprint {
  size_t device = 0;
  Bytes page_bytes = 0;
  Bytes bookkeeping_bytes = 0;     // Of its whole device, which pinned pages add to.
  bool is_crowded_out = false;     // Its share is too small for a plan: every page comes on demand.
  bool could_pack = false;         // It has packed plans, whether or not it takes one.
  bool lacks_ram_to_pack = false;  // Some pages stream raw for that reason.
  std::vector<BlockForecast> blocks;
  Timeline timeline;
};

// What decoding one token of a mixture of experts is expected to read.
struct TokenForecast {
  Bytes read_bytes = 0;
  Bytes streamed_bytes = 0;
  Seconds link_time{};
  bool fits = true;         // Whether the budget has room for an expert cache.
  double cached_share = 1;  // Of the experts, which it has room for.
};

// Where the time of a step goes. `step` and `first_step` count only what is known.
struct StepTimes {
  Seconds step{};
  Seconds first_step{};  // With nothing on the device, as after a switch.
  std::optional<Seconds> compute;
  Seconds link_time{};
  Seconds decode_time{};
  Seconds disk_time{};
  Bytes disk_bytes = 0;  // That a steady step reads, since RAM cannot hold them.
  bool is_lower_bound = false;
  Limit limit = Limit::kMemory;
  std::optional<double> tokens_per_second;  // Of one language model, over its whole batch.
};

// One model, or one component of a pipeline.
struct NetworkForecast : Footprint, StepTimes {
  std::string name;
  Bytes model_bytes = 0;
  std::optional<uint64_t> context;  // If it has a KV cache of known size.
  std::optional<Bytes> kv_cache_bytes;
  Bytes file_bytes = 0;  // That a step reads from the files, in whole blocks of the disk.
  Bytes first_step_disk_bytes = 0;
  std::optional<TokenForecast> token;
  std::vector<PartForecast> parts;
};

struct DeviceForecast {
  Bytes memory_bytes = 0;
  // These three are taken from a whole card, and are zero if only a budget was given.
  Bytes kv_cache_bytes = 0;
  Bytes reserve_bytes = 0;
  Bytes headroom_bytes = 0;
  Bytes budget_bytes = 0;
  Bytes bookkeeping_bytes = 0;  // Part of the budget.
  Bytes minimum_budget_bytes = 0;
  Bytes full_budget_bytes = 0;  // With this much, nothing streams or is packed.

  void operator+=(const DeviceForecast& other);
};

// A step is one step of each network. For networks in turn, the bytes on the device are those
// of the largest. If the models do not fit, there are no parts, and no bytes or times of a step.
struct Forecast : Footprint, StepTimes {
  bool fits = false;
  bool is_whole_card = false;
  Schedule schedule = Schedule::kTogether;
  Bytes model_bytes = 0;
  std::optional<Bytes> kv_cache_bytes;  // Empty if any network's is unknown.
  std::optional<Bytes> no_cost_budget_bytes;
  double link_rate = 0;
  Bytes host_budget_bytes = 0;
  DeviceForecast total;
  std::vector<DeviceForecast> devices;
  std::vector<NetworkForecast> networks;
  // Sentences for people, with names made printable.
  std::vector<std::string> assumptions;
  std::vector<std::string> unknown;
  std::vector<std::string> warnings;  // About the models' files.

  bool complete() const { return unknown.empty(); }
};

// Throws PAGER_ERROR_INVALID_ARGUMENT if the question makes no sense. Not fitting is an answer.
Forecast MakeForecast(const Workload& workload, const Machine& machine);

struct CurvePoint {
  Bytes budget = 0;
  Seconds step{};
};

// The step time at `count` budgets (two or more), from the smallest that works to the full one.
std::vector<CurvePoint> StepCurve(const Workload& workload, const Machine& machine, int count);

}  // namespace libpager
