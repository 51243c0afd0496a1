#pragma once

#include <absl/cleanup/cleanup.h>

#include <atomic>

#include "libpager/base/units.h"

namespace libpager {

// The device memory that the driver has given. While one of its calls is running, nobody can tell
// whether that memory counts as free, so the sum is known only within bounds. Thread-safe.
class Holdings {
 public:
  struct Bounds {
    Bytes least = 0;
    Bytes most = 0;
  };

  // These make the driver's call. One that throws has changed nothing.
  auto Take(Bytes bytes, const auto& call) {
    most_.added += bytes;
    absl::Cleanup undo = [&] { most_.removed += bytes; };
    const auto taken = call();
    std::move(undo).Cancel();
    least_.added += bytes;
    return taken;
  }
  void GiveBack(Bytes bytes, const auto& call) {
    least_.removed += bytes;
    absl::Cleanup undo = [&] { least_.added += bytes; };
    call();
    std::move(undo).Cancel();
    most_.removed += bytes;
  }

  // They hold for each moment of `read`.
  Bounds During(const auto& read) const {
    const Bytes given = least_.added;
    const Bytes returned = most_.removed;
    read();
    return {Less(given, least_.removed), most_.added - returned};
  }

 private:
  // These only grow, so that a call that comes and goes within a reading still shows.
  struct Sums {
    std::atomic<Bytes> added = 0;
    std::atomic<Bytes> removed = 0;
  };

  Sums least_;
  Sums most_;
};

}  // namespace libpager
