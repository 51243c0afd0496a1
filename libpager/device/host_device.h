#pragma once

#include "libpager/device/device.h"
#include "libpager/os/clock.h"

namespace libpager {

// Pages in RAM, for CPU engines. Streams are threads, and the null stream is the calling thread.
std::unique_ptr<Device> OpenHost(std::string description, std::optional<MemoryPath> path);

// Returns at `time`, which sleeping alone would overshoot by more than a small weight's whole time.
void StayUntil(Clock::time_point time);

// The checksum of bytes in host memory that lie `first_word` words into what is being summed.
ChecksumWord Checksum(const std::byte* data, Bytes bytes, uint64_t first_word = 0);

}  // namespace libpager
