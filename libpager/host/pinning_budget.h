#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "libpager/os/host_memory.h"

namespace libpager {

// How much of the model files a pager may lock in RAM. Thread-safe.
class PinningBudget {
 public:
  // With no limit of its own, it shares most of `host` with the process's other pagers.
  PinningBudget(std::optional<Bytes> limit, const HostMemory& host);

  Bytes limit() const { return limit_; }
  const std::string& reason() const { return reason_; }

  Bytes taken() const { return taken_; }
  bool is_automatic() const { return &taken_ != &taken_here_; }

  // When the driver refuses more.
  void Lower(Bytes limit) {
    limit_ = std::min<Bytes>(limit_, limit);
    is_lowered_ = true;
  }
  bool is_lowered() const { return is_lowered_; }

  bool Take(Bytes bytes);
  void GiveBack(Bytes bytes) { taken_ -= bytes; }

 private:
  std::atomic<Bytes> limit_;
  std::atomic<bool> is_lowered_ = false;
  std::string reason_;
  std::atomic<Bytes> taken_here_ = 0;
  std::atomic<Bytes>& taken_;
};

}  // namespace libpager
