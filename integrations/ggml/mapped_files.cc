#include "integrations/ggml/mapped_files.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

namespace libpager::ggml {

MappedFiles::MappedFiles() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::istringstream fields(line);
    Mapping mapping{};
    char dash = 0;
    std::string rights;
    std::string device;
    uint64_t inode = 0;
    fields >> std::hex >> mapping.begin >> dash >> mapping.end >> rights >> mapping.offset >>
        device;
    std::getline(fields >> std::dec >> inode >> std::ws, mapping.path);
    struct stat status{};
    // An overlay file system puts its layer's number in the high bits.
    if (rights == "r--s" && stat(mapping.path.c_str(), &status) == 0 &&
        static_cast<uint32_t>(status.st_ino ^ inode) == 0) {
      mappings_.push_back(std::move(mapping));
    }
  }
}

MappedFiles::Place MappedFiles::Find(const void* address) const {
  const auto at = reinterpret_cast<uintptr_t>(address);
  for (const auto& [begin, end, offset, path] : mappings_) {
    if (begin <= at && at < end) return {path.c_str(), offset + (at - begin)};
  }
  return {};
}

void MappedFiles::DropPages(const void* address, uint64_t bytes) {
  const uintptr_t past = reinterpret_cast<uintptr_t>(address) % sysconf(_SC_PAGESIZE);
  madvise(static_cast<char*>(const_cast<void*>(address)) - past, past + bytes, MADV_DONTNEED);
}

}  // namespace libpager::ggml
