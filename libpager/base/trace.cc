#include "libpager/base/trace.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <map>
#include <system_error>

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr std::string_view kEnding = "\n]\n";

std::string Quoted(std::string_view text) {
  std::string out = "\"";
  for (const char letter : Printable(text)) {
    if (letter == '"' || letter == '\\') out += '\\';
    out += letter;
  }
  return out + '"';
}

double Microseconds(Clock::duration time) { return Seconds(time).count() * 1e6; }

}  // namespace

Trace* Trace::At(const std::string& path) {
  if (path.empty()) return nullptr;
  // Never destroyed: our threads may still be tracing while the process exits.
  static auto* const mutex = new Mutex;
  static auto* const traces = new std::map<std::string, Trace*>;
  const Lock lock(*mutex);
  Trace*& trace = (*traces)[path];
  if (trace == nullptr) trace = new Trace(path);
  return trace;
}

Trace::Trace(const std::string& path) : file_(std::fopen(path.c_str(), "we")) {
  if (file_ == nullptr) {
    Fail(PAGER_ERROR_IO, "PAGER_TRACE: cannot write {}: {}", Printable(path),
         std::generic_category().message(errno));
  }
  Append(R"([{"ph":"M","pid":1,"name":"process_name","args":{"name":"libpager"}})");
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
    Append(Format(R"(,{}{{"ph":"M","pid":1,"tid":{},"name":"thread_name","args":{{"name":{}}}}})",
                  '\n', id, Quoted(track)));
  }
  Append(Format(R"(,{}{{"ph":"X","pid":1,"tid":{},"cat":"{}","name":{},"ts":{:.3f},"dur":{:.3f},)"
                R"("args":{{"bytes":{}}}}})",
                '\n', id, category, Quoted(Format("{} {}", category, name)),
                Microseconds(start - origin_), Microseconds(end - start), bytes));
}

void Trace::Append(const std::string& event) {
  std::fputs((event + std::string(kEnding)).c_str(), file_);
  std::fseek(file_, -static_cast<long>(kEnding.size()), SEEK_CUR);  // Flushes, too.
}

}  // namespace libpager
