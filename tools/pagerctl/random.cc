#include "tools/pagerctl/random.h"

#include <cstring>
#include <fstream>

#include "libpager/base/error.h"
#include "libpager/device/checksum.h"
#include "libpager/os/scratch_name.h"

namespace libpager {

void FillRandom(Random& random, std::span<std::byte> bytes) {
  const uint64_t seed = random();
  for (size_t at = 0; at < bytes.size(); at += sizeof seed) {
    const ChecksumWord word = ChecksumTerm(seed, at);
    std::memcpy(&bytes[at], &word, std::min(sizeof word, bytes.size() - at));
  }
}

std::shared_ptr<const File> WriteRandomFile(const std::filesystem::path& folder, Bytes bytes,
                                            Random& random) {
  const ScratchName name(folder / "pagerctl-", "write to");
  std::ofstream out(name.path(), std::ios::binary);
  std::vector<std::byte> chunk(std::min(bytes, kMiB));
  for (Bytes done = 0; done < bytes && out; done += chunk.size()) {
    FillRandom(random, chunk);
    out.write(reinterpret_cast<const char*>(chunk.data()),
              static_cast<std::streamsize>(chunk.size()));
  }
  if (!out.flush()) {
    Fail(PAGER_ERROR_IO, "cannot write {} to {}", FormatSize(bytes), Printable(folder.string()));
  }
  return std::make_shared<File>(name.path());
}

}  // namespace libpager
