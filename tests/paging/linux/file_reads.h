// The test program is linked so that every read of a model file passes through here.
#pragma once

#include <atomic>
#include <cstdint>

namespace libpager::test {

struct FileReads {
  std::atomic<uint64_t> calls = 0;
  std::atomic<uint64_t> bytes = 0;
  std::atomic<uint64_t> failing_call = 0;  // The value of `calls` at which one fails with EIO.
  std::atomic<bool> refuses_direct_opens = false;  // With EINVAL.
  std::atomic<bool> refuses_direct_reads = false;
  std::atomic<bool> are_remote = false;  // Every file system says that it is NFS.
};

inline FileReads file_reads;

}  // namespace libpager::test
