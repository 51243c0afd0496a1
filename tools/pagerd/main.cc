// pagerd's command line. Exit status: 0 when asked to end, 1 if another daemon has the socket, 2
// for bad usage or input.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "libpager/device/open.h"
#include "libpager/os/linux/service.h"
#include "libpager/os/process.h"
#include "tools/pagerd/server.h"

namespace libpager {
namespace {

// The file that is read if none is named, and if it exists.
std::string UsualRulesFile() {
  const char* configuration = std::getenv("XDG_CONFIG_HOME");
  const char* home = std::getenv("HOME");
  const std::string folder = configuration != nullptr && *configuration == '/' ? configuration
                             : home != nullptr ? Format("{}/.config", home)
                                               : "/etc";
  return folder + "/libpager/pagerd.json";
}

int Main(int argc, char** argv) {
  OutliveStandardStreams();
  CLI::App app("Divides each device's memory among the programs that use libpager.", "pagerd");
  app.footer("Example:\n  pagerd --budget 20GiB");
  app.set_version_flag("--version", pager_version());
  DaemonOptions options;
  std::string socket;
  std::string group;
  std::string rules;
  app.add_option("--socket", socket, "Default: PAGER_SOCKET, or one in your runtime folder")
      ->type_name("PATH");
  const CLI::Option* budget = app.add_option("--budget", options.budget,
                                             "Of each device: 20GiB or 80% (default: what is free)")
                                  ->type_name("SIZE");
  app.add_option("--device", options.devices, "Only these: host, cuda:N, hip:N or a GPU's UUID")
      ->type_name("D");
  app.add_option("--group", group, "Its members may connect too")->type_name("NAME");
  app.add_option("--config", rules,
                 "Limits and priorities (default: ~/.config/libpager/pagerd.json)")
      ->type_name("FILE");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "{} (see --help)", error.what());
  }

  const Descriptor stop = CatchTermination();  // Before a driver starts any thread.
  Log standard_error;
  // A log that nobody reads must not hold the clients up.
  Log log([&](pager_log_level level, const std::string& message) {
    if (HasRoomToWrite(fileno(stderr))) standard_error.Write(level, message);
  });
  if (*budget) ParseBudget(options.budget, kGiB);
  if (rules.empty() && std::filesystem::exists(UsualRulesFile())) rules = UsualRulesFile();
  if (!rules.empty()) options.rules = Rules(rules);
  if (!group.empty()) options.group = FindGroup(group);
  for (std::string& device : options.devices) device = IdentifyDevice(device);
  if (socket.empty()) socket = share::SocketPath().value_or("");
  if (socket.empty())
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "PAGER_SOCKET is none, so name a --socket");
  if (std::filesystem::path(socket).parent_path() == PrivateFolderPath()) PrivateFolder();

  Server server(socket, options, log);
  const std::string greeting = Format("listening at {}, with {} of each device{}", socket,
                                      *budget ? "up to " + options.budget : "what is free",
                                      rules.empty() ? "" : " and the rules in " + rules);
  if (HasRoomToWrite(fileno(stderr)))
    std::fputs(Format("pagerd: {}\n", Printable(greeting)).c_str(), stderr);
  server.Run(stop);
  return 0;
}

}  // namespace
}  // namespace libpager

int main(int argc, char** argv) {
  try {
    return libpager::Main(argc, argv);
  } catch (const std::exception& error) {
    std::fputs(libpager::Format("pagerd: {}\n", libpager::Printable(error.what())).c_str(), stderr);
    const auto* ours = dynamic_cast<const libpager::Error*>(&error);
    return ours != nullptr && ours->status() == PAGER_ERROR_BUSY ? 1 : 2;
  }
}
