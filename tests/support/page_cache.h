// What the kernel says of a file's cache and of this process's reads, to check our books against.
#pragma once

#include <fstream>

#include "libpager/os/mapping.h"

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
  return FileMapping(file, 0, file.size()).CachedBytes();
}

// Returns false on a file system that is RAM.
inline bool MakeCold(const std::string& path) {
  const File file(path);
  file.Flush();
  file.DropFromCache(0, file.size());
  return CachedBytes(path) == 0;
}

}  // namespace libpager::test
