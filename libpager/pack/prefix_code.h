#pragma once

#include <array>
#include <cstdint>

#include "libpager/device/unpack.h"

namespace libpager {

// A canonical prefix code for bytes, which its lengths alone define.
class PrefixCode {
 public:
  static constexpr uint8_t kUnused = 0xff;
  using Lengths = std::array<uint8_t, 256>;
  using Counts = std::array<uint32_t, 256>;

  // The best with no code above kLongestCode bits. Some count must be above zero.
  static Lengths BestFor(const Counts& counts);
  // Whether each string of bits starts with exactly one code.
  static bool IsComplete(const Lengths& lengths);

  explicit PrefixCode(const Lengths& lengths);

  unsigned length(uint8_t byte) const { return lengths_[byte]; }
  unsigned bits(uint8_t byte) const { return bits_[byte]; }  // The first is the lowest.
  CodeTable Table() const;

 private:
  Lengths lengths_;
  std::array<uint16_t, 256> bits_{};
};

}  // namespace libpager
