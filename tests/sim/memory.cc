#include "tests/sim/memory.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "libpager/device/checksum.h"
#include "tests/sim/system.h"

namespace libpager::sim {
namespace {

constexpr uint64_t kChunk = 16 << 10;
// The CPU uses pinned memory unseen, so its garbage is written at once, and only this much.
constexpr uint64_t kPinnedGarbage = 1 << 20;

// Rounds up to whole words, for which a mapping always has room.
void FillWithGarbage(std::byte* bytes, uint64_t size, uint64_t seed) {
  Random random(seed);
  for (uint64_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
    const uint64_t word = random.Next();
    std::memcpy(bytes + offset, &word, sizeof(word));
  }
}

}  // namespace

std::shared_ptr<Memory> Memory::OnDevice(int device, uint64_t size, uint64_t seed) {
  std::byte* bytes = ReservePages(size);
  if (bytes == nullptr) return nullptr;
  auto memory = std::make_shared<Memory>();
  memory->bytes_ = bytes;
  memory->size_ = size;
  memory->device_ = device;
  memory->owned_ = true;
  memory->seed_ = seed;
  if (device != kHost) memory->untouched_.assign((size + kChunk - 1) / kChunk, true);
  return memory;
}

std::shared_ptr<Memory> Memory::Pinned(uint64_t size, uint64_t seed) {
  auto memory = OnDevice(kHost, size, seed);
  if (!memory || !CommitPages(memory->bytes_, size)) return nullptr;
  FillWithGarbage(memory->bytes_, std::min(size, kPinnedGarbage), seed);
  return memory;
}

std::shared_ptr<Memory> Memory::Registered(void* bytes, uint64_t size, bool read_only) {
  if (!IsAccessible(bytes, size, !read_only)) return nullptr;
  auto memory = std::make_shared<Memory>();
  memory->bytes_ = static_cast<std::byte*>(bytes);
  memory->size_ = size;
  memory->read_only_ = read_only;
  return memory;
}

Memory::~Memory() {
  if (owned_) FreePages(bytes_, size_);
}

std::byte* Memory::Bytes(uint64_t offset, uint64_t size) {
  if (device_ == kHost) return bytes_ + offset;
  const uint64_t end = std::min(size_, (offset + size + kChunk - 1) / kChunk * kChunk);
  bool is_committed = false;
  for (uint64_t start = offset / kChunk * kChunk; start < end; start += kChunk) {
    const uint64_t chunk = start / kChunk;
    if (!untouched_[chunk]) continue;
    untouched_[chunk] = false;
    if (!std::exchange(is_committed, true) && !CommitPages(bytes_ + start, end - start)) {
      std::fputs("simulated GPU: the system is out of memory\n", stderr);
      std::abort();
    }
    FillWithGarbage(bytes_ + start, std::min(kChunk, size_ - start), seed_ + chunk);
  }
  return bytes_ + offset;
}

void Memory::Read(uint64_t offset, void* to, uint64_t size) {
  if (read_only_) {
    ReadMappedFile(bytes_ + offset, static_cast<std::byte*>(to), size);
  } else {
    std::memmove(to, Bytes(offset, size), size);
  }
}

void Memory::Write(uint64_t offset, const void* from, uint64_t size) {
  std::memmove(Bytes(offset, size), from, size);
}

void Gather(const Pieces& from, void* to) {
  auto* next = static_cast<std::byte*>(to);
  for (const Piece& piece : from) {
    piece.memory->Read(piece.offset, next, piece.size);
    next += piece.size;
  }
}

void Scatter(const void* from, const Pieces& to) {
  const auto* next = static_cast<const std::byte*>(from);
  for (const Piece& piece : to) {
    piece.memory->Write(piece.offset, next, piece.size);
    next += piece.size;
  }
}

uint64_t NanosecondsToReach(const Pieces& pieces) {
  uint64_t on_host = 0;
  uint64_t on_device = 0;
  for (const Piece& piece : pieces) (piece.memory->on_device() ? on_device : on_host) += piece.size;
  return on_host / kLinkBytesPerNanosecond + on_device / kDeviceBytesPerNanosecond;
}

uint64_t Checksum(const Pieces& pieces) {
  // Words may straddle pieces, so they pass through a buffer.
  ChecksumWord words[kChunk / sizeof(ChecksumWord)];
  auto* buffer = reinterpret_cast<std::byte*>(words);
  uint64_t filled = 0;
  ChecksumWord index = 0;
  ChecksumWord sum = 0;
  const auto add_buffer = [&] {
    while (filled % sizeof(ChecksumWord) != 0) buffer[filled++] = std::byte{0};
    for (uint64_t i = 0; i < filled / sizeof(ChecksumWord); ++i) {
      sum += ChecksumTerm(words[i], index++);
    }
    filled = 0;
  };
  for (const Piece& piece : pieces) {
    for (uint64_t read = 0; read < piece.size;) {
      const uint64_t size = std::min(piece.size - read, kChunk - filled);
      piece.memory->Read(piece.offset + read, buffer + filled, size);
      read += size;
      filled += size;
      if (filled == kChunk) add_buffer();
    }
  }
  add_buffer();
  return sum;
}

}  // namespace libpager::sim
