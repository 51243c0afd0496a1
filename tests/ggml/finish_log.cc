// Preloaded under llama.cpp's programs, which else exit with lines still queued for their log's
// thread.

struct common_log;
[[gnu::weak]] common_log* common_log_main();
[[gnu::weak]] void common_log_pause(common_log* log);  // It writes all that is queued first.

namespace {

[[gnu::destructor]] void FinishLog() {
  if (common_log_main != nullptr) common_log_pause(common_log_main());
}

}  // namespace
