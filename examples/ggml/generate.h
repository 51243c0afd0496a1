// Greedy generation with libllama. It knows nothing of paging.
#ifndef EXAMPLES_GGML_GENERATE_H_
#define EXAMPLES_GGML_GENERATE_H_

#include <llama.h>

#include <functional>
#include <string>
#include <vector>

struct Request {
  std::string path;
  std::string prompt;
  int steps = 0;
};

struct Generation {
  std::string text;
  std::vector<std::vector<float>> logits;  // Of each step.
};

// Loads the model, and frees it again. Throws if libllama fails.
Generation Generate(
    const Request& request, const llama_model_params& model_params,
    llama_context_params context_params, const std::function<void()>& after_decode = [] {});

#endif  // EXAMPLES_GGML_GENERATE_H_
