#include "tools/pagerctl/plan_text.h"

#include "tools/pagerctl/block_map.h"
#include "tools/pagerctl/output.h"

namespace libpager {
namespace {

std::string WhyNot(const Forecast& forecast) {
  size_t index = 0;
  while (forecast.devices[index].budget_bytes >= forecast.devices[index].minimum_budget_bytes)
    ++index;
  const DeviceForecast& device = forecast.devices[index];
  const bool fits_without_cache =
      device.reserve_bytes + device.headroom_bytes + device.minimum_budget_bytes <=
      device.memory_bytes;
  return Format(
      "NO: {}{}a budget of {} is too small for the largest weight; the smallest budget that works "
      "is {} ({} bytes)",
      forecast.devices.size() > 1 ? Format("on device {}, ", index) : "",
      fits_without_cache ? Format("the KV cache takes {}, so lower --context or --batch: ",
                                  FormatSize(device.kv_cache_bytes))
                         : "",
      FormatSize(device.budget_bytes), FormatSizeAtLeast(device.minimum_budget_bytes),
      device.minimum_budget_bytes);
}

std::string Verdict(const Forecast& forecast) {
  if (!forecast.fits) return WhyNot(forecast);
  return Format("yes, {}{}: {} of weights in a budget of {}",
                forecast.decoded_bytes > 0 ? "packed, " : "",
                forecast.streamed_bytes > 0 ? "with paging" : "with nothing streamed",
                FormatSize(forecast.model_bytes), FormatSize(forecast.total.budget_bytes));
}

std::string DescribeStep(const StepTimes& times) {
  const std::string step = FormatDuration(times.step);
  const std::string unpacking =
      times.decode_time > Seconds{} ? ", unpacking " + FormatDuration(times.decode_time) : "";
  if (!times.compute) {
    if (times.step == Seconds{}) return "its compute alone, which is unknown (give --compute)";
    const char* slowest = times.disk_time > times.link_time ? "disk" : "link";
    if (times.decode_time > std::max(times.disk_time, times.link_time)) slowest = "unpacking";
    return Format("at least {}, for the {} alone; compute is unknown (give --compute)", step,
                  slowest);
  }
  if (times.is_lower_bound)
    return Format("at least {}; the disk's rate is unknown (give --disk)", step);
  return Format("{}, limited by {}{} (compute {}{}, link {}{})", step,
                times.limit == Limit::kCompute ? "" : "the ", NameOf(times.limit),
                FormatDuration(*times.compute), unpacking, FormatDuration(times.link_time),
                times.disk_bytes > 0 ? ", disk " + FormatDuration(times.disk_time) : "");
}

std::string DescribeNoCost(const Forecast& forecast) {
  const std::string full = FormatSize(forecast.total.full_budget_bytes);
  if (!forecast.no_cost_budget_bytes) {
    return Format("unknown without the compute time; all is resident from a budget of {}", full);
  }
  return Format("paging costs nothing from a budget of {}; all is resident from {}",
                FormatSize(*forecast.no_cost_budget_bytes), full);
}

std::string DescribeFootprint(const Footprint& footprint) {
  return Format("{} resident, {}{} ring, {} streamed a step", FormatSize(footprint.resident_bytes),
                footprint.packed_bytes > 0 ? FormatSize(footprint.packed_bytes) + " packed, " : "",
                FormatSize(footprint.ring_bytes), FormatSize(footprint.streamed_bytes));
}

std::string DescribeTokens(double per_second) {
  return Format("{:.{}f} a second", per_second, per_second < 1 ? 3 : 1);
}

void AddSources(const Forecast& forecast, std::vector<Answer>& answers) {
  if (forecast.decoded_bytes > 0)
    answers.push_back(
        {"packing", Format("{} unpacked a step", FormatSize(forecast.decoded_bytes))});
  if (forecast.pinned_copy_bytes == 0 && forecast.staged_bytes == 0) return;
  answers.push_back(
      {"host", Format("{} of pinned copies, {} staged by the CPU a step",
                      FormatSize(forecast.pinned_copy_bytes), FormatSize(forecast.staged_bytes))});
}

std::string DescribeKvCache(const Forecast& forecast, Bytes known) {
  if (!forecast.kv_cache_bytes) return known == 0 ? "unknown" : FormatSize(known) + " + unknown";
  for (const NetworkForecast& network : forecast.networks) {
    if (network.context) return Format("{} (context {})", FormatSize(known), *network.context);
  }
  return "none";
}

std::string DescribeCard(const Forecast& forecast, const DeviceForecast& device) {
  return Format("{}: weights {}, KV cache {}, reserve {}, headroom {}",
                FormatSize(device.memory_bytes), FormatSize(device.budget_bytes),
                DescribeKvCache(forecast, device.kv_cache_bytes), FormatSize(device.reserve_bytes),
                FormatSize(device.headroom_bytes));
}

void AddSpeed(const NetworkForecast& network, std::vector<Answer>& answers) {
  const std::optional<TokenForecast>& token = network.token;
  answers.push_back({"step", (token ? "of a long prompt, which reads every expert: " : "") +
                                 DescribeStep(network)});
  if (token) {
    answers.push_back(
        {"experts",
         Format("{:.0f}% fit; a token reads {} of weights, and waits {} for the {} that miss",
                100 * token->cached_share, FormatSize(token->read_bytes),
                FormatDuration(token->link_time), FormatSize(token->streamed_bytes))});
  }
  if (network.tokens_per_second)
    answers.push_back({"tokens", DescribeTokens(*network.tokens_per_second)});
}

void AddOneOfSeveral(const Forecast& forecast, const NetworkForecast& network,
                     std::vector<Answer>& answers) {
  answers.push_back(
      {"model", Format("{} ({})", Printable(network.name), FormatSize(network.model_bytes))});
  std::vector<Answer> speed;
  AddSpeed(network, speed);
  for (const Answer& answer : speed)
    answers.push_back({"", Format("{}: {}", answer.topic, answer.text)});
  if (forecast.schedule != Schedule::kInTurn) return;
  const bool is_bound =
      !network.compute || (network.first_step_disk_bytes > 0 && !forecast.complete());
  answers.push_back({"", Format("first step after a switch: {}{}", is_bound ? "at least " : "",
                                FormatDuration(network.first_step))});
}

std::string List(const char* heading, const std::vector<std::string>& sentences) {
  std::string text = sentences.empty() ? "" : Format("\n{}\n", heading);
  for (const std::string& sentence : sentences) text += Format("  - {}\n", sentence);
  return text;
}

}  // namespace

std::vector<Answer> Answers(const Forecast& forecast) {
  std::vector<Answer> answers{{"fits", Verdict(forecast)}};
  const bool has_several = forecast.networks.size() > 1;
  if (forecast.fits && has_several) {
    answers.push_back({"step", DescribeStep(forecast) + ", for one step of each model"});
  } else if (forecast.fits) {
    AddSpeed(forecast.networks.front(), answers);
  }
  answers.push_back({"no cost", DescribeNoCost(forecast)});
  if (forecast.fits) {
    answers.push_back(
        {"weights", Format("{}; the smallest budget that works is {}", DescribeFootprint(forecast),
                           FormatSizeAtLeast(forecast.total.minimum_budget_bytes))});
    AddSources(forecast, answers);
  }
  for (size_t i = 0; i < forecast.devices.size() && forecast.is_whole_card; ++i) {
    answers.push_back({forecast.devices.size() > 1 ? Format("memory {}", i) : "memory",
                       DescribeCard(forecast, forecast.devices[i])});
  }
  if (!forecast.is_whole_card && forecast.kv_cache_bytes > 0U) {
    answers.push_back(
        {"KV cache", DescribeKvCache(forecast, *forecast.kv_cache_bytes) + ", beside the budget"});
  }
  if (!forecast.complete())
    answers.push_back({"total", "incomplete: it leaves out what is unknown, below"});
  for (const NetworkForecast& network : forecast.networks) {
    if (forecast.fits && has_several) AddOneOfSeveral(forecast, network, answers);
  }
  return answers;
}

std::string TitleOf(const Forecast& forecast, const NetworkForecast& network,
                    const PartForecast& part) {
  return Format("{}{}: {}", Printable(network.name),
                forecast.devices.size() > 1 ? Format(", on device {}", part.device) : "",
                DescribeFootprint(part));
}

std::string ToText(const Forecast& forecast) {
  std::string text;
  for (const Answer& answer : Answers(forecast)) text += Row(answer.topic, answer.text);
  if (forecast.fits) text += Format("\nMap ({})\n", kLettersLegend);
  for (const NetworkForecast& network : forecast.networks) {
    for (const PartForecast& part : network.parts) {
      if (forecast.networks.size() > 1 || forecast.devices.size() > 1) {
        text += TitleOf(forecast, network, part) + "\n";
      }
      text += DrawInLetters(part.blocks);
    }
  }
  return text + List("Unknown", forecast.unknown) + List("Assumptions", forecast.assumptions);
}

}  // namespace libpager
