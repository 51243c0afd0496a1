#pragma once

#include <array>
#include <unordered_map>

#include "integrations/ggml/segments.h"
#include "pager/experts.h"

namespace libpager::ggml {

// Points nodes at tensors that lie in leases, for one launch. The weights' own tensors are left
// alone, since other contexts share them.
class StandIns {
 public:
  // `buffer` is a stock one of weights, as kernels expect of their sources.
  explicit StandIns(ggml_backend_buffer_t buffer) : buffer_(buffer) {}

  void Show(const Segment::Use& use, void* address);
  // `slots` is null for a stack.
  void Show(const Segment::Use& use, const pager_bank& bank, ggml_tensor* slots);
  void Restore();

  // Another tensor like those ids, packed at `address`. It is the same one for the same `role`.
  ggml_tensor& Like(const ggml_tensor& ids, const void* role, ggml_backend_buffer_t buffer,
                    void* address);

  // All that a launch of the same nodes could have differed in, since the last Restore.
  const std::vector<uintptr_t>& shown() const { return shown_; }

 private:
  ggml_tensor& For(const Segment::Use& use, void* address);
  void Replace(ggml_tensor*& pointer, ggml_tensor* stand_in);

  ggml_backend_buffer* const buffer_;
  // They keep their addresses, or the stock back end would never reuse its own CUDA graphs.
  std::array<std::unordered_map<const void*, ggml_tensor>, 2> tensors_;  // The second are routed.
  std::vector<std::pair<ggml_tensor**, ggml_tensor*>> pointers_;         // With what they were.
  std::vector<std::pair<ggml_tensor*, ggml_tensor>> views_;
  std::vector<uintptr_t> shown_;
};

}  // namespace libpager::ggml
