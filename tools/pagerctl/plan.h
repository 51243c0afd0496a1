#pragma once

#include "libpager/plan/scenario.h"

namespace libpager {

// As they were typed.
struct PlanOptions {
  std::vector<std::string> models;
  std::vector<std::string> budgets;  // Each of these three may hold lists with commas.
  std::vector<std::string> cards;
  std::vector<std::string> compute;
  std::string device = "auto";
  std::optional<std::string> link, disk, ram, host_budget, context, reserve, headroom, html,
      miss_rate;
  int batch = 1;
  std::optional<Schedule> schedule;
};

// Prints the forecast, and returns whether the models fit.
bool PlanModels(const PlanOptions& options, bool as_json);

}  // namespace libpager
