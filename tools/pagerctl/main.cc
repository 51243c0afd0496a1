// pagerctl's command line. Exit status: 0 done, 1 a check failed or the model does not fit, 2 bad
// usage or input.
#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <random>

#include "libpager/base/error.h"
#include "libpager/os/console.h"
#include "libpager/os/path.h"
#include "tools/pagerctl/caches.h"
#include "tools/pagerctl/control.h"
#include "tools/pagerctl/doctor.h"
#include "tools/pagerctl/exec.h"
#include "tools/pagerctl/inspect.h"
#include "tools/pagerctl/pack.h"
#include "tools/pagerctl/plan.h"
#include "tools/pagerctl/report.h"

namespace libpager {
namespace {

constexpr const char* kOnlyOnLinux = "On Linux only";  // A heading in the help.

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

constexpr const char* kHostBudgetHelp =
    "RAM for weights; the rest is read from disk (default: most of what is available)";

int ExitStatusFor(pager_status status) {
  switch (status) {
    case PAGER_ERROR_INVALID_ARGUMENT:
    case PAGER_ERROR_NOT_FOUND:
    case PAGER_ERROR_BAD_FILE:
    case PAGER_ERROR_FILE_CHANGED:
    case PAGER_ERROR_IO:
    case PAGER_ERROR_NO_DEVICE:
    case PAGER_ERROR_UNSUPPORTED:
      return kBadInput;
    default:
      return kFailed;
  }
}

int Complain(const char* message, int exit_status) {
  std::fputs(Format("pagerctl: {}\n", Printable(message)).c_str(), stderr);
  return exit_status;
}

// A result that a full disk cut short must not pass for a whole one.
int AfterOutput(int exit_status) {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return exit_status;
  return Complain("cannot write the result to stdout", kBadInput);
}

// The parser would read 010 as eight, and refuse 08.
std::string WithoutLeadingZeros(std::string number) {
  const size_t start = number.starts_with('-') || number.starts_with('+') ? 1 : 0;
  while (number.size() > start + 1 && number[start] == '0' && number[start + 1] >= '0' &&
         number[start + 1] <= '9') {
    number.erase(start, 1);
  }
  return number;
}

// The parser would read the folder `[v2]` as a list, of the model `v2`.
std::string AsPath(const std::string& argument) {
  return argument.starts_with('[') && argument.ends_with(']') ? "./" + argument : argument;
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", pager_version());
    app_.require_subcommand(0, 1);
    AddCache();
    AddDoctor();
    AddExec();
    AddInspect();
    AddPack();
    AddPlan();
    AddRun();
    AddStress();
    AddControl();
  }

  int Execute(std::vector<std::string> arguments) {
    const std::string command = arguments.size() > 1 ? arguments[1] : "";
    if (!command.empty() && !command.starts_with('-')) RequireKnown(command);
    // The parser would read brackets in a command's arguments as lists.
    if (command == "exec") {
      const auto dashes = std::ranges::find(arguments, "--");
      if (dashes != arguments.end()) exec_.command.assign(dashes + 1, arguments.end());
      arguments.erase(dashes, arguments.end());
    }
    const bool takes_paths = command == "plan" || command == "cache";
    std::vector<std::string> last_first;
    for (size_t i = arguments.size(); i-- > 1;)
      last_first.push_back(takes_paths ? AsPath(arguments[i]) : arguments[i]);
    try {
      app_.parse(last_first);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      return Complain(Format("{} (see --help)", error.what()).c_str(), kBadInput);
    }
    if (!exec_.command.empty()) return Exec(exec_, json_);
    if (!app_.get_subcommands().empty()) return passed_ ? 0 : kFailed;
    std::fputs(app_.help().c_str(), stderr);
    return kBadInput;
  }

 private:
  void RequireKnown(const std::string& command) const {
    std::string names;
    for (const CLI::App* known : app_.get_subcommands({})) {
      if (known->get_name() == command) return;
      names += (names.empty() ? "" : ", ") + known->get_name();
    }
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is not one of the commands: {}", command, names);
  }

  CLI::App* AddCommand(const char* name, const char* purpose, const char* example) {
    CLI::App* command = app_.add_subcommand(name, purpose);
    command->footer(Format("Example:\n  {}", example));
    command->add_flag("--json", json_, "Print the result as JSON");
    return command;
  }

  static void AddModel(CLI::App* command, std::string& model) {
    command->add_option("MODEL", model, "A safetensors or GGUF file, or a folder")->required();
  }

  static void AddDevice(CLI::App* command, std::string& device) {
    command->add_option("--device", device, "auto, host, cuda:N, hip:N or a GPU's UUID")
        ->capture_default_str();
  }

  template <typename Count, typename Number>
  static void AddCount(CLI::App* command, const char* name, Count& count, Number most,
                       const char* meaning) {
    command->add_option(name, count, meaning)
        ->transform(WithoutLeadingZeros)
        ->check(CLI::Range(Number{1}, most))
        ->capture_default_str();
  }

  static void AddCompute(CLI::App* command, Seconds& compute) {
    command->add_option_function<std::string>(
        "--compute", [&compute](const std::string& text) { compute = ParseDuration(text); },
        "The device time of one step, such as 100ms");
  }

  void AddCache() {
    CLI::App* command = AddCommand("cache", "List the packed caches, or remove some",
                                   "pagerctl cache --remove model.safetensors");
    command->add_option("--remove", cache_.remove, "Those of these models, or these caches")
        ->type_name("PATH");
    command->add_flag("--prune", cache_.prune, "Remove those whose models are gone");
    command->add_flag("--clear", cache_.clear, "Remove them all");
    command->callback([this] { ManageCaches(cache_, json_); });
  }

  void AddDoctor() {
    CLI::App* command = AddCommand("doctor", "Test this machine's devices, and say what to change",
                                   "pagerctl doctor --folder ~/models");
    command
        ->add_option("--folder", folder_, "On the disk to measure; it gets a 128 MiB file briefly")
        ->type_name("DIR")
        ->check(
            [](const std::string& path) { return IsFolder(path) ? "" : path + " is not a folder"; })
        ->capture_default_str();
    command->callback([this] { Report(Diagnose(folder_), json_); });
  }

  void AddExec() {
    CLI::App* command = AddCommand(
        "exec",
        "Run an unmodified CUDA or HIP program within a budget, and spill what does not fit",
        "pagerctl exec --budget 10GiB -- python chat.py");
    command->group(kOnlyOnLinux);
    command
        ->add_option_function<std::string>(
            "--budget", [this](const std::string& size) { exec_.budget = size; },
            "Of each device: 8GiB, or 50% of it (default: all that is free)")
        ->type_name("SIZE");
    command->add_flag("--no-spill", exec_.no_spill, "Refuse allocations beyond the budget instead");
    command->add_flag("--quiet", exec_.quiet, "Print no report at exit")->excludes("--json");
    command->add_option("--report-on", exec_.report_signal, "Also report on this signal")
        ->check(CLI::IsMember({"USR1", "USR2"}));
    command->add_option("COMMAND", misplaced_, "With its arguments, after --")->type_name("");
    command->callback([this] {
      if (exec_.command.empty() || !misplaced_.empty())
        throw CLI::RequiredError("A command after --");
    });
  }

  void AddInspect() {
    CLI::App* command = AddCommand("inspect", "Say what a model's files hold, from their headers",
                                   "pagerctl inspect model.safetensors");
    AddModel(command, model_);
    command->callback([this] { Inspect(model_, json_); });
  }

  void AddPack() {
    CLI::App* command = AddCommand(
        "pack", "Write a smaller, lossless copy of a model that RAM cannot hold, for steps to read",
        "pagerctl pack model.safetensors");
    AddModel(command, model_);
    command->callback([this] { Pack(model_, json_); });
  }

  void AddPlan() {
    CLI::App* command = AddCommand(
        "plan", "Predict whether models fit and how long a step takes, from their headers",
        "pagerctl plan model.safetensors --vram 12GiB --context 8192 --compute 100ms");
    const auto add_text = [&](const char* name, auto& value, const char* type,
                              const char* meaning) {
      return command->add_option(name, value, meaning)->type_name(type)->allow_extra_args(false);
    };
    command->add_option("MODEL", plan_.models, "Safetensors or GGUF files, or folders")->required();
    auto* budget = add_text("--budget", plan_.budgets, "SIZE",
                            "Device memory for weights: 8GiB or 50%. For several devices: 8g,12g");
    add_text(
        "--vram", plan_.cards, "SIZE",
        "A whole card, also for the KV cache, reserve and headroom (default: what is free here)")
        ->excludes(budget);
    AddDevice(command, plan_.device);
    add_text("--compute", plan_.compute, "TIME",
             "An unpaged step, such as 100ms: once, or for each model (default: unknown)");
    add_text("--link", plan_.link, "RATE", "From host to device (default: 25GB/s)");
    add_text("--ram", plan_.ram, "SIZE", "Available on the host (default: as here)");
    add_text("--host-budget", plan_.host_budget, "SIZE", kHostBudgetHelp);
    add_text("--disk", plan_.disk, "RATE", "Such as 3GB/s (default: unknown)");
    add_text("--context", plan_.context, "TOKENS", "In the KV cache: 8192 or 8k (default: 4096)");
    AddCount(command, "--batch", plan_.batch, 1'000'000, "Sequences in the KV cache");
    add_text("--miss-rate", plan_.miss_rate, "PERCENT",
             "Of a mixture's experts, such as 17%; --compute is then a token's (default: unknown)");
    add_text("--reserve", plan_.reserve, "SIZE",
             "Of each card, for activations (default: an eighth, up to 1GiB)")
        ->excludes(budget);
    add_text("--headroom", plan_.headroom, "SIZE",
             "Of each card, left free (default: a sixteenth, up to 512MiB)")
        ->excludes(budget);
    auto* together = command->add_flag_callback(
        "--together", [this] { plan_.schedule = Schedule::kTogether; },
        "The models share the budget (default for several models)");
    command
        ->add_flag_callback(
            "--in-turn", [this] { plan_.schedule = Schedule::kInTurn; },
            "The models run one after another (default for a pipeline)")
        ->excludes(together);
    add_text("--html", plan_.html, "FILE", "Also write a page with charts");
    command->callback([this] { passed_ = PlanModels(plan_, json_); });
  }

  void AddRun() {
    CLI::App* command = AddCommand(
        "run", "Page a model under a consumer that reads every byte, and check what it read",
        "pagerctl run model.safetensors --budget 25% --compute 100ms");
    AddModel(command, run_.model);
    command->add_option("--budget", run_.budget, "Device memory for weights: 8GiB, 512m or 50%")
        ->required();
    command->add_option("--host-budget", run_.host_budget, kHostBudgetHelp)->type_name("SIZE");
    AddDevice(command, run_.device);
    AddCount(command, "--steps", run_.steps, 1'000'000,
             "How many steps to run (default: until they are steady)");
    AddCompute(command, run_.compute);
    command->callback([this] {
      const RunResult result = Run(run_);
      Report(result, json_);
      passed_ = result.mismatches == 0;
    });
  }

  void AddStress() {
    CLI::App* command =
        AddCommand("stress", "Try to make the pager give wrong bytes on this machine",
                   "pagerctl stress --seconds 180 --threads 8 --streams 8 --models 4");
    AddDevice(command, stress_.device);
    auto* seconds = command->add_option("--seconds", stress_.seconds, "How long to run")
                        ->check(CLI::Range(0.001, 1e8))
                        ->capture_default_str();
    command
        ->add_option("--operations", stress_.operations, "Stop after this many, not by the clock")
        ->transform(WithoutLeadingZeros)
        ->check(CLI::PositiveNumber)
        ->excludes(seconds);
    stress_.seed = std::random_device()();
    command
        ->add_option("--seed", stress_.seed, "Of the models and the operations (default: random)")
        ->transform(WithoutLeadingZeros)
        ->check(CLI::NonNegativeNumber);
    AddCount(command, "--threads", stress_.threads, 256U, "Threads that pin");
    AddCount(command, "--streams", stress_.streams, 256U, "Streams that they share");
    AddCount(command, "--models", stress_.models, 64U, "Models that share the budget");
    command->add_option("--budget", stress_.budget,
                        "The most device memory to use, or auto for what is free");
    command
        ->add_option_function<std::string>(
            "--misuse", [this](const std::string&) { stress_.early_unpin = true; },
            "Unpin before the consumer is queued, to show that the check can fail")
        ->check(CLI::IsMember({"early-unpin"}));
    command->callback([this] {
      // It lies outside no range, and would pass with nothing tried.
      if (std::isnan(stress_.seconds)) throw CLI::ValidationError("--seconds", "not a number");
      const StressResult result = Stress(stress_);
      Report(stress_, result, json_);
      passed_ = result.passed();
    });
  }

  CLI::App* AddDaemonCommand(const char* name, const char* purpose, const char* example,
                             void (*run)(const ControlOptions&, bool)) {
    CLI::App* command = AddCommand(name, purpose, example)->group(kOnlyOnLinux);
    command->add_option("--socket", control_.socket, "The daemon's (default: as for pagerd)")
        ->type_name("PATH");
    command->callback([this, run] { run(control_, json_); });
    return command;
  }

  void AddControl() {
    AddDaemonCommand("status", "Show the daemon's devices, programs and models",
                     "pagerctl status --watch", ShowStatus)
        ->add_flag("--watch", control_.watch,
                   "Again every second; with --json, one line each time");
    CLI::App* set = AddDaemonCommand("set", "Change a program's priority or limit",
                                     "pagerctl set chat --priority 5 --limit 8GiB", SetClient);
    CLI::App* release =
        AddDaemonCommand("release", "Make a program give its memory back until its next step",
                         "pagerctl release chat", ReleaseClient);
    for (CLI::App* command : {set, release})
      command->add_option("CLIENT", control_.client, "Its name or pid")->required();
    set->add_option_function<int32_t>(
           "--priority", [this](int32_t priority) { control_.priority = priority; },
           "The highest is served first")
        ->transform(WithoutLeadingZeros);
    set->add_option_function<std::string>(
           "--limit", [this](const std::string& size) { control_.limit = size; },
           "8GiB, 50% of the device, or none")
        ->type_name("SIZE");
  }

  CLI::App app_{"Runs models whose weights do not fit in GPU memory.", "pagerctl"};
  bool json_ = false;
  bool passed_ = true;
  std::string folder_ = ".";
  std::string model_;
  CacheOptions cache_;
  ControlOptions control_;
  ExecOptions exec_;
  std::vector<std::string> misplaced_;
  PlanOptions plan_;
  RunOptions run_;
  StressOptions stress_;
};

}  // namespace
}  // namespace libpager

int main(int argc, char** argv) {
  const std::shared_ptr<void> terminal = libpager::PrepareTerminal();
  try {
    return libpager::AfterOutput(libpager::CommandLine().Execute(libpager::Arguments(argc, argv)));
  } catch (const libpager::Error& error) {
    return libpager::Complain(error.what(), libpager::ExitStatusFor(error.status()));
  } catch (const std::exception& error) {
    return libpager::Complain(error.what(), libpager::kFailed);
  }
}
