#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "libpager/base/mutex.h"
#include "libpager/base/units.h"
#include "libpager/os/clock.h"
#include "libpager/os/joint_output.h"

namespace libpager {

// A timeline in Chrome's trace event format, which Perfetto opens. The processes of a run share it.
// A file is whole after every event, since the run worth tracing is often the one that crashes.
class Trace {
 public:
  // The process's one trace at `path`, shared by all pagers. Null if `path` is empty.
  static Trace* At(const std::string& path);

  void Add(const std::string& track, std::string_view category, std::string_view name,
           Clock::time_point start, Clock::time_point end, Bytes bytes = 0);

  // A track of the calling thread's own.
  static std::string ThreadTrack();

 private:
  explicit Trace(const std::string& path);
  static void LeaveAll();

  Mutex mutex_;
  JointOutput output_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> tracks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace libpager
