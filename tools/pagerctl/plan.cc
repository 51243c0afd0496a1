#include "tools/pagerctl/plan.h"

#include <cctype>
#include <cstring>

#include "libpager/api/machine.h"
#include "libpager/api/plan_json.h"
#include "libpager/base/error.h"
#include "libpager/pack/cache.h"
#include "tools/pagerctl/output.h"
#include "tools/pagerctl/page_file.h"
#include "tools/pagerctl/plan_html.h"
#include "tools/pagerctl/plan_text.h"

namespace libpager {
namespace {

constexpr int kCurvePoints = 33;

// Parses `text`, and names the option if that fails.
template <typename Parse>
auto ParseOption(const char* option, const std::string& text, Parse parse) {
  try {
    return parse(text);
  } catch (const Error& error) {
    Fail(error.status(), "{}: {}", option, error.what());
  }
}

template <typename Parse>
auto ParseIfGiven(const char* option, const std::optional<std::string>& text, Parse parse) {
  return text ? std::optional(ParseOption(option, *text, parse)) : std::nullopt;
}

std::vector<std::string> SplitAtCommas(const std::string& list) {
  if (list.find(',') == std::string::npos) return {list};
  std::vector<std::string> items(1);
  for (const char letter : list) {
    if (letter == ',') {
      items.emplace_back();
    } else if (letter != ' ') {
      items.back() += letter;
    }
  }
  for (const std::string& item : items) {
    // "7,5GB" is one size in much of the world, and "8,000,000" in the rest.
    if (item.empty() || std::isdigit(static_cast<unsigned char>(item.back())) != 0) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT,
           "'{}' is ambiguous; give each item of a list its unit, and write fractions with a point",
           Printable(list));
    }
  }
  return items;
}

template <typename Parse>
auto ParseLists(const char* option, const std::vector<std::string>& lists, Parse parse) {
  std::vector<decltype(parse(""))> values;
  for (const std::string& list : lists) {
    for (const std::string& item : ParseOption(option, list, SplitAtCommas)) {
      values.push_back(ParseOption(option, item, parse));
    }
  }
  return values;
}

uint64_t ParseTokens(const std::string& text) {
  const size_t unit = text.find_first_not_of("0123456789");
  const bool is_count = unit == std::string::npos ||
                        (unit + 1 == text.size() && std::strchr("kKmM", text[unit]) != nullptr);
  if (text.empty() || unit == 0 || !is_count || text.size() > 12) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is not a number of tokens; write it like 8192 or 8k",
         Printable(text));
  }
  return ParseSize(text);
}

Machine MachineOf(const PlanOptions& options, Bytes model_bytes) {
  const auto size = [](const std::string& text) {
    return ParseBudget(text, 0, /*may_be_zero=*/true);
  };
  const auto card = [&](const std::string& text) {
    return ParseBudget(text, model_bytes, /*may_be_zero=*/true);
  };
  const auto size_or_share = [&](const std::string& text) { return ParseSize(text, model_bytes); };
  const bool is_whole_card = !options.cards.empty();
  return CompleteMachine(
      {.memory = is_whole_card ? ParseLists("--vram", options.cards, card)
                               : ParseLists("--budget", options.budgets, size_or_share),
       .is_whole_card = is_whole_card,
       .reserve = ParseIfGiven("--reserve", options.reserve, size),
       .headroom = ParseIfGiven("--headroom", options.headroom, size),
       .link_rate = ParseIfGiven("--link", options.link, ParseRate),
       .disk_rate = ParseIfGiven("--disk", options.disk, ParseRate),
       .host_budget = ParseIfGiven("--host-budget", options.host_budget, size_or_share)},
      options.device, ParseIfGiven("--ram", options.ram, size));
}

}  // namespace

bool PlanModels(const PlanOptions& options, bool as_json) {
  Workload workload{.schedule = options.schedule,
                    .compute = ParseLists("--compute", options.compute, ParseDuration),
                    .context = ParseIfGiven("--context", options.context, ParseTokens),
                    .batch = static_cast<uint64_t>(options.batch),
                    .miss_rate = ParseIfGiven("--miss-rate", options.miss_rate, ParsePercent)};
  std::vector<Model> models;
  models.reserve(options.models.size());
  Bytes model_bytes = 0;
  for (const std::string& path : options.models) {
    const Model& model = models.emplace_back(DescribeModel(path));
    if (model.manifest.bytes() == 0) {
      Fail(PAGER_ERROR_BAD_FILE, "{} has no weights to plan for", Printable(path));
    }
    workload.models.push_back(
        {path, &model.manifest, model.weights, model.components, HasPackedCache(model.manifest)});
    model_bytes += model.manifest.bytes();
  }
  const Machine machine = MachineOf(options, model_bytes);
  const Forecast forecast = MakeForecast(workload, machine);
  PrintWarnings(forecast.warnings);
  if (options.html)
    WritePage(*options.html, ToHtml(forecast, StepCurve(workload, machine, kCurvePoints)));
  PrintText(as_json ? ToJson(forecast) + "\n" : ToText(forecast));
  return forecast.fits;
}

}  // namespace libpager
