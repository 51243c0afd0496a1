#include "paged_weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

namespace {

bool ReadsSources(const ggml_tensor& node) {
  return node.op != GGML_OP_NONE && node.op != GGML_OP_VIEW && node.op != GGML_OP_RESHAPE &&
         node.op != GGML_OP_PERMUTE && node.op != GGML_OP_TRANSPOSE;
}

// The tensor that holds the bytes. ggml never chains views.
const ggml_tensor& Owner(const ggml_tensor& tensor) {
  return tensor.view_src != nullptr ? *tensor.view_src : tensor;
}

}  // namespace

llama_model_params PagedWeights::ModelParams() {
  static ggml_backend_dev_t no_gpus[] = {nullptr};
  llama_model_params params = llama_model_default_params();
  params.devices = no_gpus;
  params.use_mmap = true;
  params.use_direct_io = false;
  params.use_extra_bufts = false;  // Those repack weights into memory of their own.
  return params;
}

PagedWeights::PagedWeights(pager::Pager& pager, const pager::Model& model) : vbar_(pager, model) {
  if (pager.Device() != "host") {
    throw std::invalid_argument("ggml's CPU back end cannot read weights on " + pager.Device());
  }
  for (uint32_t i = 0, count = model.Info().tensor_count; i < count; ++i) {
    const char* name = model.Tensor(i).name;
    indices_.emplace(name, model.Find(name));
  }
}

void PagedWeights::Attach(llama_context_params& params) {
  params.cb_eval = OnNode;
  params.cb_eval_user_data = this;
}

void PagedWeights::ThrowIfFailed() const {
  if (failure_) std::rethrow_exception(failure_);
}

// Before a node, true asks for a second call when it has finished. In that call, false cancels the
// graph. No exception may cross ggml.
bool PagedWeights::OnNode(ggml_tensor* node, bool before, void* self) noexcept {
  auto& weights = *static_cast<PagedWeights*>(self);
  try {
    if (!weights.failure_) {
      if (before) return weights.Pin(*node);
      weights.Unpin();
      return true;
    }
  } catch (...) {
    weights.failure_ = std::current_exception();
    if (!before) return false;
  }
  // ggml cannot cancel before a node, so this one, which may have no weights, does nothing.
  node->op = std::exchange(weights.skipped_op_, before ? node->op : GGML_OP_NONE);
  return before;
}

bool PagedWeights::Pin(const ggml_tensor& node) {
  if (!ReadsSources(node)) return false;
  std::map<ggml_tensor*, uint32_t> sources;
  std::vector<uint32_t> weights;
  for (ggml_tensor* source : node.src) {
    const pager::TensorIndex* index = source != nullptr ? FindWeight(Owner(*source)) : nullptr;
    if (index == nullptr) continue;
    Seal(Owner(*source).buffer);
    sources.emplace(source, index->tensor);
    if (std::ranges::count(weights, index->weight) == 0) weights.push_back(index->weight);
  }
  if (weights.empty()) return false;

  lease_ = vbar_.Pin(weights, nullptr, node.op == GGML_OP_GET_ROWS ? PAGER_PIN_ROWS : 0);
  for (const auto& [source, tensor] : sources) {
    redirections_.push_back({source, source->data});
    source->data = lease_.Address<char>(tensor) + source->view_offs;
  }
  return true;
}

// The scheduler has waited for the node, so the lease needs no stream.
void PagedWeights::Unpin() {
  for (const auto& [tensor, original] : redirections_) tensor->data = original;
  redirections_.clear();
  lease_.Unpin();
}

const pager::TensorIndex* PagedWeights::FindWeight(const ggml_tensor& tensor) const {
  if (tensor.buffer == nullptr ||
      ggml_backend_buffer_get_usage(tensor.buffer) != GGML_BACKEND_BUFFER_USAGE_WEIGHTS) {
    return nullptr;
  }
  const auto found = indices_.find(std::string_view(tensor.name));
  return found != indices_.end() ? &found->second : nullptr;
}

// Takes libllama's mapping of the file out of this process's memory. A read outside a lease then
// faults, where it would have gone round the budget unnoticed.
void PagedWeights::Seal(ggml_backend_buffer_t buffer) {
  if (sealed_.contains(buffer)) return;
  const std::string name = ggml_backend_buffer_name(buffer);
  if (name != "CPU_Mapped") {
    throw std::runtime_error("libllama copied weights into a buffer of its own, " + name +
                             "; load the model with PagedWeights::ModelParams()");
  }
  char* base = static_cast<char*>(ggml_backend_buffer_get_base(buffer));
  const size_t lead = reinterpret_cast<uintptr_t>(base) % static_cast<size_t>(getpagesize());
  const size_t bytes = lead + ggml_backend_buffer_get_size(buffer);
  if (madvise(base - lead, bytes, MADV_DONTNEED) != 0 ||
      mprotect(base - lead, bytes, PROT_NONE) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot release libllama's mapping");
  }
  sealed_.insert(buffer);
}
