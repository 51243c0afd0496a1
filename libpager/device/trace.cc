#include "libpager/device/trace.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <nlohmann/json.hpp>

#include "libpager/base/error.h"
#include "libpager/os/process.h"

namespace libpager {
namespace {

constexpr const char* kFirstEvent =
    R"([{"ph":"M","pid":1,"name":"process_name","args":{"name":"libpager"}})";

struct Traces {
  Mutex mutex;
  std::map<std::string, Trace*> by_path;
};

std::string Line(const nlohmann::json& event) { return ",\n" + event.dump(); }

std::string Label(const char* kind, uint32_t process, size_t track, std::string_view name) {
  return Line({{"ph", "M"},
               {"pid", process},
               {"tid", track},
               {"name", kind},
               {"args", {{"name", Printable(name)}}}});
}

// The clock is the machine's, so that the processes line up.
double Microseconds(Clock::duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

}  // namespace

Trace* Trace::At(const std::string& path) try {
  if (path.empty()) return nullptr;
  [[maybe_unused]] static const int registered = std::atexit(LeaveAll);
  auto& traces = PerProcess<Traces>();
  const Lock lock(traces.mutex);
  Trace*& trace = traces.by_path[path];
  if (trace == nullptr) trace = new Trace(path);
  return trace;
} catch (const Error& error) {
  Fail(error.status(), "PAGER_TRACE: {}", error.what());
}

// They are not destroyed: our threads may still be tracing while the process exits.
void Trace::LeaveAll() {
  auto& traces = PerProcess<Traces>();
  const Lock lock(traces.mutex);
  for (const auto& [path, trace] : traces.by_path) {
    if (trace == nullptr) continue;
    const Lock turn(trace->mutex_);
    trace->output_.Leave();
  }
}

Trace::Trace(const std::string& path)
    : output_(path,
              {kFirstEvent, Label("run", 1, 0, NameOfProcess("PAGER_TRACE=" + path)), "\n]\n"}) {
  output_.Append(Label("process_name", CurrentProcess(), 0, ProgramName()));
}

std::string Trace::ThreadTrack() {
  static std::atomic<int> threads;
  thread_local const int number = ++threads;
  return Format("thread {}", number);
}

void Trace::Add(const std::string& track, std::string_view category, std::string_view name,
                Clock::time_point start, Clock::time_point end, Bytes bytes) {
  const Lock lock(mutex_);
  const size_t id = std::ranges::find(tracks_, track) - tracks_.begin() + 1;
  if (id > tracks_.size()) {
    tracks_.push_back(track);
    output_.Append(Label("thread_name", CurrentProcess(), id, track));
  }
  output_.Append(Line({{"ph", "X"},
                       {"pid", CurrentProcess()},
                       {"tid", id},
                       {"cat", category},
                       {"name", Printable(Format("{} {}", category, name))},
                       {"ts", Microseconds(start.time_since_epoch())},
                       {"dur", Microseconds(end - start)},
                       {"args", {{"bytes", bytes}}}}));
}

}  // namespace libpager
