#include "python/src/plan.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/src/model.h"

namespace libpager::python {
namespace {

using namespace nb::literals;

template <auto Parse>
double ParseWith(const std::string& text) {
  double value = 0;
  Check(Parse(text.c_str(), &value));
  return value;
}

std::string PlanAsJson(const std::vector<const Model*>& models, const std::string& device,
                       const std::vector<uint64_t>& memory, const std::vector<double>& compute,
                       double link_rate, double disk_rate, uint64_t ram, uint64_t context,
                       uint64_t batch, uint64_t reserve, uint64_t headroom, uint64_t flags,
                       uint64_t host_budget, double miss_rate) {
  std::vector<const pager_model*> handles;
  handles.reserve(models.size());
  for (const Model* model : models) handles.push_back(model != nullptr ? model->get() : nullptr);
  const pager_plan_options options{.struct_size = sizeof(pager_plan_options),
                                   .device = device.c_str(),
                                   .memory = memory.data(),
                                   .device_count = memory.size(),
                                   .compute_seconds = compute.data(),
                                   .compute_count = compute.size(),
                                   .link_rate = link_rate,
                                   .disk_rate = disk_rate,
                                   .ram = ram,
                                   .context = context,
                                   .batch = batch,
                                   .reserve = reserve,
                                   .headroom = headroom,
                                   .flags = flags,
                                   .host_budget = host_budget,
                                   .miss_rate = miss_rate};
  pager_plan* plan = nullptr;
  Check(WithoutGil(
      [&] { return pager_plan_create(handles.data(), handles.size(), &options, &plan); }));
  const std::unique_ptr<pager_plan, decltype(&pager_plan_destroy)> owner(plan, pager_plan_destroy);
  return pager_plan_json(plan);
}

}  // namespace

void DefinePlanner(nb::module_& module) {
  module.attr("PLAN_WHOLE_CARD") = PAGER_PLAN_WHOLE_CARD;
  module.attr("PLAN_TOGETHER") = PAGER_PLAN_TOGETHER;
  module.attr("PLAN_IN_TURN") = PAGER_PLAN_IN_TURN;
  module.attr("PLAN_NOTHING") = PAGER_PLAN_NOTHING;
  module.def("parse_rate", ParseWith<pager_parse_rate>, "text"_a);
  module.def("parse_duration", ParseWith<pager_parse_duration>, "text"_a);
  module.def("plan", PlanAsJson, "models"_a, "device"_a, "memory"_a, "compute"_a, "link_rate"_a,
             "disk_rate"_a, "ram"_a, "context"_a, "batch"_a, "reserve"_a, "headroom"_a, "flags"_a,
             "host_budget"_a, "miss_rate"_a);
}

}  // namespace libpager::python
