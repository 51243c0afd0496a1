#include "tools/pagerctl/random.h"

#include <cstring>

#include "libpager/base/error.h"
#include "libpager/device/checksum.h"
#include "libpager/os/scratch_file.h"

namespace libpager {

void FillRandom(Random& random, std::span<std::byte> bytes, uint8_t mask) {
  const uint64_t seed = random();
  for (size_t at = 0; at < bytes.size(); at += sizeof seed) {
    const ChecksumWord word = ChecksumTerm(seed, at) & mask * 0x0101010101010101ULL;
    std::memcpy(&bytes[at], &word, std::min(sizeof word, bytes.size() - at));
  }
}

std::shared_ptr<const File> WriteRandomFile(const std::string& folder, Bytes bytes, Random& random,
                                            uint8_t mask) {
  return CreateScratchFile(folder, "write to", [&](const Descriptor& file) {
    std::vector<std::byte> chunk(std::min(bytes, kMiB));
    for (Bytes done = 0; done < bytes; done += chunk.size()) {
      FillRandom(random, chunk, mask);
      WriteAt(file, done, chunk, Format("{} to {}", FormatSize(bytes), folder));
    }
  });
}

}  // namespace libpager
