// Where ggml calls the plug-in. No exception may cross it.
#pragma once

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <cstdio>
#include <exception>
#include <string>

namespace libpager::ggml {

// Not through ggml's log, which llama-bench silences.
inline void Say(const std::string& line) { std::fprintf(stderr, "libpager: %s\n", line.c_str()); }

inline std::string InMiB(uint64_t bytes) {
  return std::to_string((bytes + (1 << 20) - 1) >> 20) + "MiB";
}

template <typename Result, typename Work>
Result Guarded(Result failure, Work work) noexcept {
  try {
    return work();
  } catch (const std::exception& error) {
    Say(error.what());
    return failure;
  }
}

// Sets those of an interface's functions which the stock object has, to call it through `kUnwrap`.
// Their arguments may then differ among versions of ggml.
template <auto kUnwrap, auto... kFunctions, typename Interface>
void Forward(Interface& ours, const Interface& stock) {
  const auto one = [&]<auto kFunction>() {
    if (stock.*kFunction == nullptr) return;
    ours.*kFunction = [](auto self, auto... arguments) {
      auto* const inner = kUnwrap(self);
      return (inner->iface.*kFunction)(inner, arguments...);
    };
  };
  (one.template operator()<kFunctions>(), ...);
}

}  // namespace libpager::ggml
