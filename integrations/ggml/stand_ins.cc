#include "integrations/ggml/stand_ins.h"

#include <ranges>

namespace libpager::ggml {

void StandIns::Replace(ggml_tensor*& pointer, ggml_tensor* stand_in) {
  pointers_.emplace_back(&pointer, pointer);
  pointer = stand_in;
  shown_.push_back(reinterpret_cast<uintptr_t>(stand_in->data));
}

ggml_tensor& StandIns::For(const Segment::Use& use, void* address) {
  ggml_tensor& stand_in = tensors_[use.is_routed ? 1 : 0][use.weight->tensor] = *use.weight->tensor;
  stand_in.buffer = buffer_;
  stand_in.data = address;
  stand_in.extra = nullptr;
  return stand_in;
}

void StandIns::Show(const Segment::Use& use, void* address) {
  ggml_tensor& stand_in = For(use, address);
  ggml_tensor*& source = use.node->src[use.source];
  if (source == use.weight->tensor) return Replace(source, &stand_in);
  // A view is a node, which fusion knows by its address.
  views_.emplace_back(source, *source);
  source->view_src = &stand_in;
  source->buffer = buffer_;
  source->data = static_cast<char*>(address) + source->view_offs;
  shown_.push_back(reinterpret_cast<uintptr_t>(address));
}

void StandIns::Show(const Segment::Use& use, const pager_bank& bank, ggml_tensor* slots) {
  ggml_tensor& stand_in = For(use, bank.address);
  const int dimension = use.weight->stack->dimension;
  stand_in.ne[dimension] = static_cast<int64_t>(bank.slot_count);
  stand_in.nb[dimension] = bank.stride;
  std::fill(stand_in.nb + dimension + 1, std::end(stand_in.nb), bank.slot_count * bank.stride);
  Replace(use.node->src[use.source], &stand_in);
  if (slots != nullptr) Replace(use.node->src[2], slots);
  shown_.push_back(bank.slot_count);
}

ggml_tensor& StandIns::Like(const ggml_tensor& ids, const void* role, ggml_backend_buffer_t buffer,
                            void* address) {
  const size_t row = ids.ne[0] * sizeof(int32_t);
  const size_t all = row * ids.ne[1];
  return tensors_[0][role] = {.type = GGML_TYPE_I32,
                              .buffer = buffer,
                              .ne = {ids.ne[0], ids.ne[1], 1, 1},
                              .nb = {sizeof(int32_t), row, all, all},
                              .data = address};
}

void StandIns::Restore() {
  for (const auto& [pointer, original] : pointers_) *pointer = original;
  for (const auto& [view, original] : views_ | std::views::reverse) *view = original;
  pointers_.clear();
  views_.clear();
  shown_.clear();
}

}  // namespace libpager::ggml
