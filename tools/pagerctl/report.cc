#include "tools/pagerctl/report.h"

#include <cstdio>

#include "libpager/base/format.h"
#include "tools/pagerctl/output.h"

namespace libpager {
namespace {

std::string DescribeDevice(const auto& result) {
  const bool usual = result.memory_path == MemoryPath::kAliased;
  return Format("{} ({}){}", result.device, result.device_description,
                usual ? "" : Format(", on the {} memory path", NameOf(result.memory_path)));
}

// A daemon, or Windows, may lower a budget during the run.
std::string DescribeUse(Bytes budget, Bytes peak) {
  if (peak > budget)
    return Format("{}, after it fell from at least {}", FormatSize(budget), FormatSize(peak));
  return Format("{}, of which {} was used", FormatSize(budget), FormatSize(peak));
}

std::string Verdict(uint64_t reads, uint64_t mismatches, const std::string& first) {
  if (mismatches == 0) return Format("right in all {} reads", reads);
  return Format("WRONG in {} of {} reads, first in '{}'", mismatches, reads, Printable(first));
}

std::string RepeatCommand(const StressOptions& options, const StressResult& result) {
  return Format(
      "pagerctl stress --device {} --seed {} {} --threads {} --streams {} --models {} --budget "
      "\"{}\"{}",
      result.device, options.seed,
      options.operations != 0 ? Format("--operations {}", options.operations)
                              : Format("--seconds {}", options.seconds),
      options.threads, options.streams, options.models,
      options.budget.empty() ? std::to_string(result.budget) : options.budget,
      options.early_unpin ? " --misuse early-unpin" : "");
}

}  // namespace

void Report(const RunResult& result, bool as_json) {
  const pager_stats& stats = result.stats;
  if (as_json) {
    return Print({{"device", result.device},
                  {"device_description", result.device_description},
                  {"memory_path", NameOf(result.memory_path)},
                  {"model_bytes", stats.model_bytes},
                  {"budget_bytes", stats.budget_bytes},
                  {"peak_device_bytes", stats.peak_device_bytes},
                  {"host_budget_bytes", stats.host_budget_bytes},
                  {"peak_host_bytes", stats.peak_host_bytes},
                  {"page_bytes", result.page_bytes},
                  {"resident_bytes", stats.resident_bytes},
                  {"ring_bytes", stats.ring_bytes},
                  {"packed_bytes", stats.packed_bytes},
                  {"streamed_bytes_per_step", result.streamed_bytes_per_step},
                  {"staged_bytes_per_step", result.staged_bytes_per_step},
                  {"link_bytes_per_second", result.link_rate},
                  {"disk_bytes_per_step", result.disk_bytes_per_step},
                  {"disk_bytes_per_second", OrNull(result.disk_rate)},
                  {"steps", result.steps},
                  {"first_step_seconds", result.first_step.count()},
                  {"step_seconds", result.step.count()},
                  {"compute_seconds", result.unpaged_step.count()},
                  {"floor_seconds", result.floor.count()},
                  {"mapping_calls_per_step", result.steady_mapping_calls},
                  {"host_waits_per_step", result.steady_host_waits},
                  {"copied_back", !result.why_copying_back.empty()},
                  {"mismatches", result.mismatches}});
  }
  PrintRow("device", DescribeDevice(result));
  PrintRow("model", FormatSize(stats.model_bytes));
  PrintRow("budget", Format("{}: {} resident, {} ring",
                            DescribeUse(stats.budget_bytes, stats.peak_device_bytes),
                            FormatSize(stats.resident_bytes), FormatSize(stats.ring_bytes)));
  if (stats.packed_bytes > 0)
    PrintRow("packed", Format("{} on the device", FormatSize(stats.packed_bytes)));
  PrintRow("streamed", Format("{} a step, over a link of {:.1f} GB/s",
                              FormatSize(result.streamed_bytes_per_step), result.link_rate / 1e9));
  if (result.disk_rate) {
    PrintRow("host", Format("{}; {} a step from a disk of {:.2f} GB/s",
                            DescribeUse(stats.host_budget_bytes, stats.peak_host_bytes),
                            FormatSize(result.disk_bytes_per_step), *result.disk_rate / 1e9));
  }
  PrintRow("step", Format("{}, {:.2f} times the floor of {} (first step: {})",
                          FormatDuration(result.step), result.step / result.floor,
                          FormatDuration(result.floor), FormatDuration(result.first_step)));
  PrintRow("bytes", Verdict(result.reads, result.mismatches, result.first_mismatch));
  if (result.why_copying_back.empty()) return;
  PrintRow("note",
           Format("the times include copying every byte back: {}", result.why_copying_back));
}

void Report(const StressOptions& options, const StressResult& result, bool as_json) {
  if (as_json) {
    Print({{"device", result.device},
           {"device_description", result.device_description},
           {"memory_path", NameOf(result.memory_path)},
           {"seed", options.seed},
           {"budget_bytes", result.budget},
           {"seconds", result.time.count()},
           {"operations", result.operations},
           {"reads", result.reads},
           {"uploaded_bytes", result.uploaded_bytes},
           {"decoded_bytes", result.decoded_bytes},
           {"mismatches", result.mismatches},
           {"budget_violations", result.budget_violations},
           {"leaked_bytes", result.leaked_bytes},
           {"error", OrNull(result.error)},
           {"repeat", RepeatCommand(options, result)}});
  } else {
    PrintRow("device", DescribeDevice(result));
    PrintRow("ran",
             Format("{} operations ({} found the budget busy) in {}, with seed {}",
                    result.operations, result.busy, FormatDuration(result.time), options.seed));
    PrintRow("budget", Format("{}, exceeded {} times; {} uploaded, {} decoded, {} leaked",
                              FormatSize(result.budget), result.budget_violations,
                              FormatSize(result.uploaded_bytes), FormatSize(result.decoded_bytes),
                              FormatSize(result.leaked_bytes)));
    PrintRow("bytes", Verdict(result.reads, result.mismatches, result.first_mismatch));
    PrintRow("result", result.passed() ? "passed" : "FAILED");
  }
  if (result.passed()) return;
  std::fflush(stdout);
  if (!result.error.empty()) std::fputs(Format("pagerctl: {}\n", result.error).c_str(), stderr);
  std::fputs(Format("To repeat it: {}\n", RepeatCommand(options, result)).c_str(), stderr);
}

}  // namespace libpager
