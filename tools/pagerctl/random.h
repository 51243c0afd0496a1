#pragma once

#include <memory>
#include <random>

#include "libpager/os/file.h"

namespace libpager {

using Random = std::mt19937_64;

// The standard distributions differ between libraries, and a seed should not.
inline uint64_t Below(Random& random, uint64_t limit) { return random() % limit; }
inline bool OneIn(Random& random, uint64_t odds) { return Below(random, odds) == 0; }

// Only the bits of `mask` are set in any byte.
void FillRandom(Random& random, std::span<std::byte> bytes, uint8_t mask = 0xff);

// A file of random bytes that has no name once this returns.
std::shared_ptr<const File> WriteRandomFile(const std::string& folder, Bytes bytes, Random& random,
                                            uint8_t mask = 0xff);

}  // namespace libpager
