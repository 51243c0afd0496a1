// Continues a prompt twice with an unmodified libllama, once with paged weights and once with all
// of them in memory, and compares the bits of every logit.
#include <algorithm>
#include <charconv>
#include <iostream>
#include <span>
#include <string_view>
#include <thread>

#include "generate.h"
#include "paged_weights.h"

namespace {

constexpr std::string_view kUsage = "usage: paged_llama MODEL.gguf [BUDGET [PROMPT [STEPS]]]\n";

int ParseSteps(std::string_view text) {
  int steps = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), steps);
  if (error != std::errc() || end != text.data() + text.size() || steps < 1) {
    throw std::invalid_argument("STEPS must be a whole number above 0, not '" + std::string(text) +
                                "'");
  }
  return steps;
}

void LogErrors(ggml_log_level level, const char* text, void* /*user*/) {
  if (level == GGML_LOG_LEVEL_ERROR) std::cerr << text;
}

llama_context_params ContextParams() {
  llama_context_params params = llama_context_default_params();
  // ggml's threads spin while they wait, so leave cores to the pager's, which copy.
  params.n_threads = params.n_threads_batch =
      static_cast<int32_t>(std::max(1U, std::thread::hardware_concurrency() / 2));
  return params;
}

Generation GeneratePaged(const Request& request, pager::Pager& pager, const pager::Model& model) {
  PagedWeights weights(pager, model);
  llama_context_params params = ContextParams();
  weights.Attach(params);
  return Generate(request, PagedWeights::ModelParams(), params, [&] { weights.ThrowIfFailed(); });
}

bool SameBits(std::span<const float> a, std::span<const float> b) {
  return std::ranges::equal(std::as_bytes(a), std::as_bytes(b));
}

int Main(const Request& request, const std::string& budget) {
  const pager::Model model(request.path);
  const uint64_t bytes = model.Info().bytes;
  pager::Pager pager({.device = "host", .budget = pager::ParseSize(budget, bytes)});

  llama_log_set(LogErrors, nullptr);
  llama_backend_init();
  const Generation paged = GeneratePaged(request, pager, model);
  const Generation plain = Generate(request, PagedWeights::ModelParams(), ContextParams());
  llama_backend_free();

  int same = 0;
  for (int i = 0; i < request.steps; ++i) same += SameBits(paged.logits[i], plain.logits[i]);
  const pager_stats stats = pager.Stats();
  std::cout << request.prompt << paged.text << "\n\n"
            << same << " of " << request.steps << " paged steps gave the same bits\n"
            << "bytes: model " << bytes << ", budget " << stats.budget_bytes << ", peak "
            << stats.peak_device_bytes << ", uploaded " << stats.uploaded_bytes << '\n';
  return same == request.steps ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2 || argc > 5 || argv[1][0] == '-') {
    std::cerr << kUsage;
    return 2;
  }
  try {
    return Main({.path = argv[1],
                 .prompt = argc > 3 ? argv[3] : "The capital of France is",
                 .steps = argc > 4 ? ParseSteps(argv[4]) : 16},
                argc > 2 ? argv[2] : "40%");
  } catch (const std::exception& error) {
    std::cerr << "paged_llama: " << error.what() << '\n';
    return 2;
  }
}
