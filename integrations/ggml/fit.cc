#include "integrations/ggml/fit.h"

#include <algorithm>
#include <utility>

namespace libpager::ggml {
namespace {

constexpr uint64_t kMargin = uint64_t{1} << 30;  // What --fit leaves free by default.

}  // namespace

// A layer's three stacks of experts, and one more weight.
uint64_t FitAdvisor::Trial::least() const { return std::min(weights, 4 * largest); }

uint64_t FitAdvisor::WantedBytes() const {
  const auto [free, limit] = room_for_(trial_.weights);
  const bool fits = trial_.weights + 2 * kMargin <= free;
  const uint64_t wanted = fits ? trial_.weights : (free - std::min(free, kMargin)) / 4 * 3;
  return std::max(trial_.least(), std::min({wanted, limit, trial_.weights}));
}

// The room that weights want is counted with the context, which is measured last. A context that
// is tried again has been settled, by the user or as the shortest, and the weights then give way.
size_t FitAdvisor::Measure(const ggml_tensor& tensor, size_t bytes) {
  if (tensor.buffer == nullptr || tensor.buffer->size > 0) return bytes;
  const std::scoped_lock lock(mutex_);
  const bool is_new = trial_.seen.insert(&tensor).second;
  if (tensor.buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS) {
    trial_.weights += is_new ? bytes : 0;
    trial_.largest = std::max<uint64_t>(trial_.largest, bytes);
    return bytes;
  }
  trial_.context += is_new ? bytes : 0;
  if (trial_.first_of_context == nullptr) trial_.first_of_context = &tensor;
  const bool is_open = !ended_.contains({trial_.weights, trial_.context}) &&
                       (ended_.empty() || ended_.rbegin()->first <= trial_.weights);
  const bool carries = &tensor == trial_.first_of_context && is_open && trial_.weights > 0;
  return bytes + (carries ? WantedBytes() - trial_.least() : 0);
}

uint64_t FitAdvisor::EndTrial() {
  const std::scoped_lock lock(mutex_);
  const Trial trial = std::exchange(trial_, {});
  ended_.emplace(trial.weights, trial.context);
  return trial.weights - trial.least();
}

}  // namespace libpager::ggml
