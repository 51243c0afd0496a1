#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "libpager/os/host_memory.h"

namespace libpager {

// How much of the model files a pager may lock in RAM. Thread-safe.
class PinningBudget {
 public:
  // With no limit of its own, it shares most of `host` with the process's other pagers. The
  // system's `cap` holds either way.
  PinningBudget(std::optional<Bytes> limit, const HostMemory& host, std::optional<Bytes> cap = {});

  Bytes limit() const { return limit_; }
  Bytes room() const { return Less(limit_, taken_); }
  const std::string& reason() const { return reason_; }

  bool is_capped() const { return is_capped_; }
  bool is_automatic() const { return &taken_ != &taken_here_; }

  bool Take(Bytes bytes);
  void GiveBack(Bytes bytes) { taken_ -= bytes; }

 private:
  Bytes limit_;
  std::string reason_;
  bool is_capped_;
  std::atomic<Bytes> taken_here_ = 0;
  std::atomic<Bytes>& taken_;
};

}  // namespace libpager
