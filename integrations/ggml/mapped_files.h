#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace libpager::ggml {

// The files that this process has mapped to read, as of when this is made.
class MappedFiles {
 public:
  struct Place {
    const char* path = nullptr;  // Null unless the file is still at it.
    uint64_t offset = 0;
  };

  MappedFiles();

  Place Find(const void* address) const;
  // Of bytes that have a place. The page cache cannot let go of what is mapped.
  static void DropPages(const void* address, uint64_t bytes);

 private:
  struct Mapping {
    uintptr_t begin;
    uintptr_t end;
    uint64_t offset;
    std::string path;
  };

  std::vector<Mapping> mappings_;
};

}  // namespace libpager::ggml
