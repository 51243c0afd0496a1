#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace libpager {

// Finds items by `name`, in a vector that its owner keeps. It is one flat array with no copies of
// the names: with 100,000 tensors, node-based maps spent a third of an open on cache misses.
class NameIndex {
 public:
  template <typename Item>
  std::optional<uint32_t> Find(std::string_view name, const std::vector<Item>& items) const {
    if (slots_.empty()) return std::nullopt;
    const uint32_t hash = Hash(name);
    for (size_t at = Wrap(hash); slots_[at].position != kFree; at = Wrap(at + 1)) {
      const Slot slot = slots_[at];
      if (slot.hash == hash && items[slot.position].name == name) return slot.position;
    }
    return std::nullopt;
  }

  // Records that `name`, which must be new, is at `position`.
  void Add(std::string_view name, size_t position) {
    Reserve(count_ + 1);
    Place({Hash(name), static_cast<uint32_t>(position)});
    ++count_;
  }

  void Reserve(size_t count) {
    if (2 * count <= slots_.size()) return;
    for (const Slot slot : std::exchange(slots_, std::vector<Slot>(std::bit_ceil(2 * count)))) {
      if (slot.position != kFree) Place(slot);
    }
  }

 private:
  static constexpr uint32_t kFree = UINT32_MAX;
  struct Slot {
    uint32_t hash = 0;
    uint32_t position = kFree;
  };

  static uint32_t Hash(std::string_view name) {
    return static_cast<uint32_t>(std::hash<std::string_view>()(name));
  }
  size_t Wrap(size_t at) const { return at & (slots_.size() - 1); }
  void Place(Slot slot) {
    size_t at = Wrap(slot.hash);
    while (slots_[at].position != kFree) at = Wrap(at + 1);
    slots_[at] = slot;
  }

  std::vector<Slot> slots_;  // A power of two long, and at most half full.
  size_t count_ = 0;
};

}  // namespace libpager
