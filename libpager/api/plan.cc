#include <cmath>

#include "libpager/api/boundary.h"
#include "libpager/api/machine.h"
#include "libpager/api/plan_json.h"
#include "libpager/pack/cache.h"

using namespace libpager;

struct pager_plan {
  pager_forecast forecast;
  std::string json;
};

namespace {

template <typename Number>
std::optional<Number> IfSet(Number value) {
  return value != 0 ? std::optional(value) : std::nullopt;
}

std::optional<Bytes> SizeIfSet(uint64_t bytes) {
  return bytes == PAGER_PLAN_NOTHING ? std::optional<Bytes>(0) : IfSet(bytes);
}

Workload WorkloadOf(std::span<const pager_model* const> models, const pager_plan_options& options) {
  Workload workload{.context = IfSet(options.context),
                    .batch = std::max<uint64_t>(options.batch, 1)};
  for (const pager_model* given : models) {
    const pager_model& model = Required(given, "models[i]");
    workload.models.push_back(
        {model.path.empty() ? Format("model {}", workload.models.size()) : model.path,
         model.manifest.get(), model.weights, model.components, HasPackedCache(*model.manifest)});
  }
  workload.miss_rate = IfSet(options.miss_rate);
  if ((options.flags & PAGER_PLAN_TOGETHER) != 0) workload.schedule = Schedule::kTogether;
  if ((options.flags & PAGER_PLAN_IN_TURN) != 0) {
    if (workload.schedule) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "models run together or in turn, not both");
    }
    workload.schedule = Schedule::kInTurn;
  }
  for (const double seconds :
       RequiredArray(options.compute_seconds, options.compute_count, "options->compute_seconds")) {
    workload.compute.emplace_back(seconds);
  }
  return workload;
}

Machine MachineOf(const pager_plan_options& options) {
  const auto memory = RequiredArray(options.memory, options.device_count, "options->memory");
  return CompleteMachine({.memory = {memory.begin(), memory.end()},
                          .is_whole_card = (options.flags & PAGER_PLAN_WHOLE_CARD) != 0,
                          .reserve = SizeIfSet(options.reserve),
                          .headroom = SizeIfSet(options.headroom),
                          .link_rate = IfSet(options.link_rate),
                          .disk_rate = IfSet(options.disk_rate),
                          .host_budget = IfSet(options.host_budget)},
                         options.device != nullptr ? options.device : "auto",
                         SizeIfSet(options.ram));
}

pager_forecast Summarize(const Forecast& forecast) {
  return {.fits = forecast.fits ? 1U : 0U,
          .complete = forecast.complete() ? 1U : 0U,
          .model_bytes = forecast.model_bytes,
          .budget_bytes = forecast.total.budget_bytes,
          .minimum_budget_bytes = forecast.total.minimum_budget_bytes,
          .no_cost_budget_bytes = forecast.no_cost_budget_bytes.value_or(UINT64_MAX),
          .resident_bytes = forecast.resident_bytes,
          .ring_bytes = forecast.ring_bytes,
          .streamed_bytes_per_step = forecast.streamed_bytes,
          .step_seconds = forecast.fits ? forecast.step.count() : INFINITY,
          .packed_bytes = forecast.packed_bytes,
          .pinned_copy_bytes = forecast.pinned_copy_bytes,
          .decoded_bytes_per_step = forecast.decoded_bytes,
          .staged_bytes_per_step = forecast.staged_bytes,
          .tokens_per_second = forecast.tokens_per_second.value_or(0)};
}

}  // namespace

pager_status pager_parse_rate(const char* text, double* bytes_per_second) {
  return Guarded(
      [&] { Required(bytes_per_second, "bytes_per_second") = ParseRate(&Required(text, "text")); });
}

pager_status pager_parse_duration(const char* text, double* seconds) {
  return Guarded(
      [&] { Required(seconds, "seconds") = ParseDuration(&Required(text, "text")).count(); });
}

pager_status pager_plan_create(const pager_model* const* models, size_t count,
                               const pager_plan_options* options, pager_plan** plan) {
  return Guarded([&] {
    pager_plan*& result = Required(plan, "plan");
    const pager_plan_options given = CopyIn(options, "options");
    if ((given.flags & ~(PAGER_PLAN_WHOLE_CARD | PAGER_PLAN_TOGETHER | PAGER_PLAN_IN_TURN)) != 0) {
      Fail(PAGER_ERROR_UNSUPPORTED, "`options` has unknown flags");
    }
    const Workload workload = WorkloadOf(RequiredArray(models, count, "models"), given);
    const Forecast forecast = MakeForecast(workload, MachineOf(given));
    result = new pager_plan{Summarize(forecast), ToJson(forecast)};
  });
}

pager_status pager_plan_get_forecast(const pager_plan* plan, pager_forecast* forecast) {
  return Guarded([&] { CopyOut(Required(plan, "plan").forecast, forecast, "forecast"); });
}

const char* pager_plan_json(const pager_plan* plan) {
  return plan != nullptr ? plan->json.c_str() : "";
}

void pager_plan_destroy(pager_plan* plan) { delete plan; }
