#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <unordered_set>

#include "integrations/ggml/boundary.h"

namespace libpager::ggml {

// llama.cpp's --fit loads a model on trial, with no memory, and then asks what is free. If that is
// too little, it tries a shorter context, and at last moves layers to the CPU. This has it leave
// the weights most of the device where it chooses the context, and never move a layer for them.
// Thread-safe.
class FitAdvisor {
 public:
  struct Room {
    uint64_t free;
    uint64_t limit;  // Of the weights.
  };
  explicit FitAdvisor(std::function<Room(uint64_t model_bytes)> room_for)
      : room_for_(std::move(room_for)) {}

  // The size to report for a tensor that takes `bytes`.
  size_t Measure(const ggml_tensor& tensor, size_t bytes);
  // What to add to the free memory: the trial's weights that need not stay.
  uint64_t EndTrial();

 private:
  struct Trial {
    std::unordered_set<const ggml_tensor*> seen;
    uint64_t weights = 0;
    uint64_t largest = 0;
    uint64_t context = 0;
    const ggml_tensor* first_of_context = nullptr;

    uint64_t least() const;
  };

  uint64_t WantedBytes() const;

  const std::function<Room(uint64_t)> room_for_;
  std::mutex mutex_;
  Trial trial_;
  std::set<std::pair<uint64_t, uint64_t>> ended_;  // Their weights and contexts.
};

}  // namespace libpager::ggml
