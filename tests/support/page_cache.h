// What the kernel says of a file's cache and of this process's reads, to check our books against.
#pragma once

#include <fstream>

#include "libpager/os/page_cache.h"

namespace libpager::test {

inline Bytes ReadCount(const char* file, const std::string& key) {
  std::ifstream in(file);
  Bytes count = 0;
  for (std::string word; in >> word;) {
    if (word == key) in >> count;
  }
  return count;
}

inline Bytes BytesReadFromDisk() { return ReadCount("/proc/self/io", "read_bytes:"); }

inline Bytes CachedBytes(const std::string& path) {
  const File file(path);
  return CachedBytes(file, 0, file.size()).value();
}

// Returns false on a file system that is RAM, and where the system does not say.
inline bool MakeCold(const std::string& path) {
  const File file(path);
  file.Flush();
  DropFromCache(file, 0, file.size());
  return CachedBytes(file, 0, file.size()) == 0U;
}

}  // namespace libpager::test
