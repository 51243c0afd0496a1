#pragma once

#include "libpager/source/link.h"

namespace libpager {

// Stands in for a model's kernels: reads bytes on the device, and leaves their checksum in one of
// its numbered slots. It takes no device memory.
class Consumer {
 public:
  struct Timing {
    Seconds delay{};     // Before it reads.
    Seconds duration{};  // The least that it takes in all.
  };

  Consumer(Link& link, size_t slots);

  void Read(Stream stream, size_t slot, Address address, Bytes bytes, Timing timing);

  // Valid once the read has finished.
  ChecksumWord Result(size_t slot) const;
  // So that a read that never ran cannot pass on the strength of the one before it.
  void Forget(size_t slot);

 private:
  Device& device_;
  PinnedBuffer sums_;
  Address sums_address_;
  std::vector<uint32_t> sum_counts_;
};

}  // namespace libpager
