#include "tools/pagerctl/control.h"

#include <thread>

#include "libpager/base/error.h"
#include "libpager/os/console.h"
#include "libpager/share/client.h"
#include "tools/pagerctl/output.h"

namespace libpager {
namespace {

using share::Command;

constexpr Seconds kDaemonsTimeToAnswer{5};
constexpr Seconds kWatchInterval{1};

OutputJson AskDaemon(const ControlOptions& options, const Command& command) {
  const std::string path =
      options.socket.empty() ? share::SocketPath().value_or("") : options.socket;
  if (!UsualSocketPath()) Fail(PAGER_ERROR_UNSUPPORTED, "{}", share::WhyNoSocket());
  if (path.empty()) Fail(PAGER_ERROR_INVALID_ARGUMENT, "PAGER_SOCKET is none, so name a --socket");
  Socket socket;
  try {
    socket = Socket::Connect(path);
  } catch (const Error& error) {
    Fail(error.status(), "{}; is pagerd running?", error.what());
  }
  socket.Send(BytesOf(command));
  std::string text;
  for (std::string part; !(part = share::AwaitMessage(socket, kDaemonsTimeToAnswer)).empty();)
    text += part.substr(sizeof(share::Header));
  OutputJson answer = OutputJson::parse(text, nullptr, /*allow_exceptions=*/false);
  if (answer.is_discarded()) Fail(PAGER_ERROR_IO, "pagerd ended before it had answered");
  return answer;
}

std::string SizeAt(const OutputJson& object, const char* key) { return FormatSize(object.at(key)); }
std::string TextAt(const OutputJson& object, const char* key) {
  return Printable(object.at(key).get<std::string>());
}

void PrintClient(const OutputJson& client) {
  const double stalled = client.at("stalled_seconds");
  std::string line =
      Format("  {} (pid {}): {}, priority {}, holds {} of {}", TextAt(client, "name"),
             client.at("pid").dump(), TextAt(client, "state"), client.at("priority").dump(),
             SizeAt(client, "device_bytes"), SizeAt(client, "budget_bytes"));
  if (!client.at("limit_bytes").is_null()) line += ", limit " + SizeAt(client, "limit_bytes");
  if (client.at("shared_bytes") != 0) line += ", shares " + SizeAt(client, "shared_bytes");
  if (client.at("spilled_bytes") != 0) line += ", spilled " + SizeAt(client, "spilled_bytes");
  line += Format(", link {}/s, {} waits", SizeAt(client, "link_bytes_per_second"),
                 client.at("host_waits").dump());
  if (stalled >= 1) line += ", stalled for " + FormatDuration(Seconds(stalled));
  std::puts(line.c_str());
  for (const OutputJson& model : client.at("models")) {
    std::puts(Format("    {}: {}, budget {}, resident {}, streams {} a step", TextAt(model, "name"),
                     SizeAt(model, "model_bytes"), SizeAt(model, "budget_bytes"),
                     SizeAt(model, "resident_bytes"), SizeAt(model, "streamed_bytes_per_step"))
                  .c_str());
  }
}

void PrintStatus(const OutputJson& status) {
  if (status.at("clients").empty()) std::puts("no clients");
  for (const OutputJson& device : status.at("devices")) {
    std::puts(Format("{}: a pool of {}, of which {} is granted and {} in use",
                     TextAt(device, "name"), SizeAt(device, "pool_bytes"),
                     SizeAt(device, "charged_bytes"), SizeAt(device, "device_bytes"))
                  .c_str());
    for (const OutputJson& client : status.at("clients")) {
      if (client.at("device") == device.at("name")) PrintClient(client);
    }
  }
}

share::Name Whole(const std::string& text) {
  if (text.empty() || text.size() > sizeof(share::Name)) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' must have 1 to {} bytes", Printable(text),
         sizeof(share::Name));
  }
  return share::Name(text);
}

void Order(const ControlOptions& options, const Command& command, const char* done, bool json) {
  const OutputJson answer = AskDaemon(options, command);
  if (json) return Print(answer);
  for (const OutputJson& client : answer.at("clients")) {
    std::puts(
        Format("{} (pid {}) {}", TextAt(client, "name"), client.at("pid").dump(), done).c_str());
  }
}

}  // namespace

void ShowStatus(const ControlOptions& options, bool json) {
  for (;; std::this_thread::sleep_for(kWatchInterval)) {
    const OutputJson status = AskDaemon(options, {});
    if (!options.watch) return json ? Print(status) : PrintStatus(status);
    if (json) {
      std::puts(status.dump().c_str());
    } else {
      std::fputs(IsTerminal(stdout) ? "\x1b[H\x1b[2J" : "\n", stdout);
      PrintStatus(status);
    }
    if (std::fflush(stdout) != 0) return;
  }
}

void SetClient(const ControlOptions& options, bool json) {
  if (!options.priority && !options.limit)
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "give a --priority or a --limit");
  Order(options,
        {.verb = Command::Verb::kSet,
         .client = Whole(options.client),
         .has_priority = options.priority.has_value(),
         .priority = options.priority.value_or(0),
         .limit = options.limit ? Whole(*options.limit) : share::Name()},
        "is changed", json);
}

void ReleaseClient(const ControlOptions& options, bool json) {
  Order(options, {.verb = Command::Verb::kRelease, .client = Whole(options.client)},
        "is asked to give its memory back", json);
}

}  // namespace libpager
