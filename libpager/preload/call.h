#pragma once

#include <array>
#include <tuple>

#include "libpager/device/driver.h"
#include "libpager/preload/abi.h"

namespace libpager::preload {

enum class Vendor { kCuda, kHip, kNvml };

// Null, the legacy stream or the thread's own. Each means a stream of whichever context is current.
inline bool IsDefaultStream(StreamHandle stream) {
  return reinterpret_cast<uintptr_t>(stream) <= kPerThreadStream;
}

// A call that the shim has caught. No hooked function takes a floating-point argument, so on x86-64
// and aarch64 each can be entered and called as if it took sixteen words, the last ones unused.
struct Call {
  using Word = uintptr_t;

  template <typename Type>
  Type At(size_t index) const {
    if constexpr (std::is_pointer_v<Type>) {
      return reinterpret_cast<Type>(words[index]);
    } else {
      return static_cast<Type>(words[index]);
    }
  }

  // With the default stream spelled as calls without a per-thread variant need it.
  StreamHandle Spell(StreamHandle stream) const {
    return stream == nullptr && per_thread ? reinterpret_cast<StreamHandle>(kPerThreadStream)
                                           : stream;
  }
  StreamHandle StreamAt(size_t index) const { return Spell(At<StreamHandle>(index)); }

  // Makes the call to the vendor's own function.
  Result Forward() const {
    const auto pass = [this](auto... arguments) {
      return reinterpret_cast<Result (*)(decltype(arguments)...)>(function)(arguments...);
    };
    return std::apply(pass, words);
  }

  std::array<Word, 16> words;
  const char* name;
  Vendor vendor;
  bool per_thread;  // Whether stream 0 is the thread's own.
  void* function;
};

// For a call whose first argument receives an address.
inline auto ForwardForAddress(const Call& call) {
  return [&call](Pointer& address) {
    const Result result = call.Forward();
    address = *call.At<Pointer*>(0);
    return result;
  };
}

// Thrown to end a call with one of the driver's error codes.
struct Refusal {
  Result result;
};

inline void Require(Result result) {
  if (result != kSuccess) throw Refusal{result};
}
inline void Require(gpu::Outcome outcome) { Require(outcome.result); }

}  // namespace libpager::preload
