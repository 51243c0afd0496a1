#pragma once

#include <functional>
#include <string>

#include "libpager/base/mutex.h"
#include "pager/pager.h"

namespace libpager {

// Hands messages to one sink, one at a time.
class Log {
 public:
  using Sink = std::function<void(pager_log_level, const std::string&)>;

  // Without a sink, messages at the level of PAGER_LOG (by default "warning") go to stderr.
  explicit Log(Sink sink = {});

  void Debug(const std::string& message) { Write(PAGER_LOG_DEBUG, message); }
  void Info(const std::string& message) { Write(PAGER_LOG_INFO, message); }
  void Warn(const std::string& message) { Write(PAGER_LOG_WARNING, message); }
  void Write(pager_log_level level, const std::string& message);

 private:
  Mutex mutex_;
  Sink sink_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace libpager
