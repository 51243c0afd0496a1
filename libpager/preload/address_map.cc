#include "libpager/preload/address_map.h"

namespace libpager::preload {
namespace {

// A program may name or upload ever new places. What is forgotten only makes guesses worse.
constexpr size_t kMostPlaces = 1 << 18;

constexpr Bytes kLeastAlignment = 16;  // Of any operand that is worth moving.

}  // namespace

void AddressMap::Remove(Address base) {
  Forget(base, base + blocks_.extract(base).mapped()->bytes);
}

AddressMap::Place AddressMap::At(Address address) const {
  auto found = blocks_.upper_bound(address);
  if (found == blocks_.begin()) return {};
  const auto [base, block] = *--found;
  return address - base < block->bytes ? Place{base, block} : Place{};
}

std::vector<AddressMap::Place> AddressMap::In(Address begin, Bytes bytes) const {
  std::vector<Place> places;
  if (const Place first = At(begin); first.block != nullptr && first.base < begin) places = {first};
  for (auto next = blocks_.lower_bound(begin); next != blocks_.end() && next->first - begin < bytes;
       ++next)
    places.push_back({next->first, next->second});
  return places;
}

void AddressMap::Forget(Address begin, Address end) {
  named_.erase(named_.lower_bound(begin), named_.lower_bound(end));
  auto next = uploads_.lower_bound(begin);
  if (next != uploads_.begin() && std::prev(next)->second.end > begin) --next;
  while (next != uploads_.end() && next->first < end) {
    const auto [start, upload] = *next;
    next = uploads_.erase(next);
    if (start < begin) uploads_[start] = {begin, upload.chunk};
    if (upload.end > end) uploads_[end] = upload;
  }
}

void AddressMap::NoteUpload(Address address, Bytes bytes) {
  bool is_sliced = false;
  ForEachSlice(address, address + bytes, [&](Slice& slice, Bytes part) {
    slice.uploaded += part;
    is_sliced = true;
  });
  if (!is_sliced) return;
  Forget(address, address + bytes);
  if (const auto next = uploads_.lower_bound(address); next != uploads_.begin()) {
    Upload& before = std::prev(next)->second;
    if (before.end == address && before.chunk == bytes) {
      before.end += bytes;
      return;
    }
  }
  if (uploads_.size() < kMostPlaces) uploads_[address] = {address + bytes, bytes};
}

void AddressMap::NoteWrite(Address address, Bytes bytes) {
  ForEachSlice(address, address + bytes, [](Slice& slice, Bytes part) {
    if (slice.uploaded > 0) slice.overwritten += part;
  });
}

// Where another argument has pointed, at a multiple of `step` from `pointer`.
Address AddressMap::NextNamed(Address pointer, Address limit, Bytes step) const {
  for (auto next = named_.upper_bound(pointer); next != named_.end() && *next < limit; ++next) {
    if ((*next - pointer) % step == 0) return *next;
  }
  return limit;
}

// Arguments hold stale words too, in their padding, and some of those point into weights. So a
// pointer inside an upload ends no tensor that starts with it, unless the upload is too large to be
// one tensor.
std::optional<AddressMap::Range> AddressMap::Name(Address pointer, const Limits& limits) {
  const Block* block = pointer % kLeastAlignment == 0 ? At(pointer).block : nullptr;
  if (block == nullptr || block->slices.empty()) return {};
  if (named_.size() >= kMostPlaces) named_.clear();
  const bool is_new = named_.insert(pointer).second;
  const Address guess = pointer + limits.longest_guess;
  const auto later = uploads_.upper_bound(pointer);
  if (later == uploads_.begin() || std::prev(later)->second.end <= pointer) {
    const Address limit = later != uploads_.end() ? std::min(guess, later->first) : guess;
    return Range{pointer, NextNamed(pointer, limit, 1), false};
  }
  const auto& [start, upload] = *std::prev(later);
  const bool holds_many = upload.chunk > limits.largest_tensor;
  const Bytes into_chunk = (pointer - start) % upload.chunk;
  if (into_chunk != 0 && !holds_many) {
    return Range{
        pointer,
        NextNamed(pointer, std::min({guess, upload.end, pointer - into_chunk + upload.chunk}), 1),
        false};
  }
  // In the first step the tensors that follow have not been named yet.
  const Address limit =
      is_new ? std::min(upload.end, holds_many ? guess : pointer + upload.chunk) : upload.end;
  return Range{pointer, NextNamed(pointer, limit, holds_many ? 1 : upload.chunk), true};
}

}  // namespace libpager::preload
