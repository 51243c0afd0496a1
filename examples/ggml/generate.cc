#include "generate.h"

#include <llama-cpp.h>

#include <algorithm>
#include <stdexcept>

namespace {

// Given no room, these two calls return the size that they need, negated.
std::vector<llama_token> Tokenize(const llama_vocab* vocab, const std::string& text) {
  const auto tokenize = [&](llama_token* out, size_t room) {
    return llama_tokenize(vocab, text.data(), static_cast<int32_t>(text.size()), out,
                          static_cast<int32_t>(room), /*add_special=*/true, /*parse_special=*/true);
  };
  std::vector<llama_token> tokens(-tokenize(nullptr, 0));
  tokenize(tokens.data(), tokens.size());
  return tokens;
}

std::string Spell(const llama_vocab* vocab, llama_token token) {
  const auto spell = [&](char* out, size_t room) {
    return llama_token_to_piece(vocab, token, out, static_cast<int32_t>(room), /*lstrip=*/0,
                                /*special=*/true);
  };
  std::string piece(-spell(nullptr, 0), '\0');
  spell(piece.data(), piece.size());
  return piece;
}

}  // namespace

Generation Generate(const Request& request, const llama_model_params& model_params,
                    llama_context_params context_params,
                    const std::function<void()>& after_decode) {
  const llama_model_ptr model(llama_model_load_from_file(request.path.c_str(), model_params));
  if (!model) throw std::runtime_error("libllama cannot load " + request.path);
  const llama_vocab* vocab = llama_model_get_vocab(model.get());
  if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE) {
    throw std::runtime_error(request.path + " has no tokenizer");
  }

  std::vector<llama_token> tokens = Tokenize(vocab, request.prompt);
  if (tokens.empty()) throw std::invalid_argument("the prompt is empty");
  const size_t length = tokens.size() + request.steps;
  const size_t limit = llama_model_n_ctx_train(model.get());
  if (length > limit) {
    throw std::invalid_argument("the prompt and the steps make " + std::to_string(length) +
                                " tokens, and the model takes " + std::to_string(limit));
  }
  context_params.n_ctx = context_params.n_batch = static_cast<uint32_t>(length);
  const llama_context_ptr context(llama_init_from_model(model.get(), context_params));
  if (!context) throw std::runtime_error("libllama cannot make a context for " + request.path);

  Generation generation;
  for (int step = 0; step < request.steps; ++step) {
    const int32_t status = llama_decode(
        context.get(), llama_batch_get_one(tokens.data(), static_cast<int32_t>(tokens.size())));
    after_decode();
    if (status != 0) throw std::runtime_error("llama_decode returned " + std::to_string(status));
    const float* last = llama_get_logits_ith(context.get(), -1);
    if (last == nullptr) throw std::runtime_error(request.path + " gives no logits");
    const auto& logits = generation.logits.emplace_back(last, last + llama_vocab_n_tokens(vocab));
    tokens = {static_cast<llama_token>(std::ranges::max_element(logits) - logits.begin())};
    generation.text += Spell(vocab, tokens[0]);
  }
  return generation;
}
