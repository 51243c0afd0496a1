// Pages the weights of an unmodified libllama on the CPU, through its public headers.
#ifndef EXAMPLES_GGML_PAGED_WEIGHTS_H_
#define EXAMPLES_GGML_PAGED_WEIGHTS_H_

#include <llama.h>

#include <exception>
#include <map>
#include <pager/pager.hpp>
#include <set>
#include <string>
#include <vector>

// ggml's scheduler calls back before and after a node. Before, this pins the node's weights and
// points their tensors at the lease. After, it unpins them. libllama's own mapping of the file is
// made unreadable, so the llama_model then serves this one context only.
class PagedWeights {
 public:
  // Keeps the weights on the CPU, mapped, and laid out as in the file.
  static llama_model_params ModelParams();

  // `pager` is on the host device, and `model` is the file that libllama loads.
  PagedWeights(pager::Pager& pager, const pager::Model& model);

  // For a context that this outlives.
  void Attach(llama_context_params& params);

  // Call it after each llama_decode, which reports success even if its graph was cancelled. Once
  // it has thrown, the context's cache is incomplete and nothing more is computed.
  void ThrowIfFailed() const;

 private:
  struct Redirection {
    ggml_tensor* tensor;
    void* original;
  };

  static bool OnNode(ggml_tensor* node, bool before, void* self) noexcept;
  bool Pin(const ggml_tensor& node);
  void Unpin();
  const pager::TensorIndex* FindWeight(const ggml_tensor& tensor) const;
  void Seal(ggml_backend_buffer_t buffer);

  pager::Vbar vbar_;
  std::map<std::string, pager::TensorIndex, std::less<>> indices_;
  std::set<ggml_backend_buffer_t> sealed_;
  pager::Lease lease_;
  std::vector<Redirection> redirections_;
  std::exception_ptr failure_;
  ggml_op skipped_op_ = GGML_OP_NONE;
};

#endif  // EXAMPLES_GGML_PAGED_WEIGHTS_H_
