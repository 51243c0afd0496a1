// The checksum that the tools compute on a device and compare with the file's.
#pragma once

#include "libpager/device/any_device.h"

namespace libpager {

using ChecksumWord = unsigned long long;

// A checksum is the sum of these over the little-endian 8-byte words, the last padded with zeros.
// Mixing in the index makes it tell right bytes in the wrong place. Every bit of a word must reach
// every bit of its term, or two flipped signs could cancel.
PAGER_ANY_DEVICE inline ChecksumWord ChecksumTerm(ChecksumWord word, ChecksumWord index) {
  ChecksumWord mixed = word ^ ((index + 1) * 0x9e3779b97f4a7c15ULL);
  mixed = (mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93ULL;
  mixed = (mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93ULL;
  return mixed ^ (mixed >> 32);
}

// The one argument of the kernel `pager_checksum`.
struct ChecksumJob {
  ChecksumWord address;
  ChecksumWord bytes;
  ChecksumWord sums;         // Address of one word a thread block. Their sum is the checksum.
  ChecksumWord delay_ns;     // Time to wait before reading.
  ChecksumWord duration_ns;  // The least time to take in all.
  ChecksumWord blocks;       // In the launch.
};

inline constexpr unsigned kChecksumThreads = 1024;  // In a block.

}  // namespace libpager
