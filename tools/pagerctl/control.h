// The commands that talk to the daemon.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace libpager {

struct ControlOptions {
  std::string socket;  // Empty for the usual one.
  std::string client;
  std::optional<int32_t> priority;
  std::optional<std::string> limit;
  bool watch = false;
};

void ShowStatus(const ControlOptions& options, bool json);
void SetClient(const ControlOptions& options, bool json);
void ReleaseClient(const ControlOptions& options, bool json);

}  // namespace libpager
