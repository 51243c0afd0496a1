#include "libpager/pack/prefix_code.h"

#include <algorithm>
#include <iterator>
#include <vector>

namespace libpager {
namespace {

// Some bytes, each as often as it is to get a bit.
struct Package {
  uint64_t count;
  PrefixCode::Lengths bits{};
};

void AddBits(PrefixCode::Lengths& to, const PrefixCode::Lengths& bits) {
  std::ranges::transform(to, bits, to.begin(), std::plus<uint8_t>());
}

unsigned Reversed(unsigned code, unsigned length) {
  unsigned reversed = 0;
  for (unsigned bit = 0; bit < length; ++bit) reversed = reversed << 1 | (code >> bit & 1);
  return reversed;
}

}  // namespace

// Larmore and Hirschberg's package-merge.
PrefixCode::Lengths PrefixCode::BestFor(const Counts& counts) {
  Lengths lengths;
  std::vector<Package> singles;
  for (size_t byte = 0; byte < counts.size(); ++byte) {
    lengths[byte] = counts[byte] == 0 ? kUnused : 0;
    if (counts[byte] > 0) singles.emplace_back(Package{counts[byte]}).bits[byte] = 1;
  }
  std::ranges::stable_sort(singles, {}, &Package::count);
  std::vector<Package> row = singles;
  for (unsigned level = 1; level < kLongestCode; ++level) {
    std::vector<Package> pairs(row.size() / 2);
    for (size_t i = 0; i < pairs.size(); ++i) {
      pairs[i] = {row[2 * i].count + row[2 * i + 1].count, row[2 * i].bits};
      AddBits(pairs[i].bits, row[2 * i + 1].bits);
    }
    row.clear();
    std::ranges::merge(singles, pairs, std::back_inserter(row), {}, &Package::count,
                       &Package::count);
  }
  for (size_t i = 0; i < 2 * singles.size() - 2; ++i) AddBits(lengths, row[i].bits);
  return lengths;
}

bool PrefixCode::IsComplete(const Lengths& lengths) {
  unsigned entries = 0;
  for (const uint8_t length : lengths) {
    if (length == kUnused) continue;
    if (length > kLongestCode) return false;
    entries += kTableEntries >> length;
  }
  return entries == kTableEntries;
}

PrefixCode::PrefixCode(const Lengths& lengths) : lengths_(lengths) {
  unsigned code = 0;
  for (unsigned length = 1; length <= kLongestCode; ++length, code <<= 1) {
    for (size_t byte = 0; byte < lengths.size(); ++byte) {
      if (lengths[byte] == length) bits_[byte] = Reversed(code++, length);
    }
  }
}

CodeTable PrefixCode::Table() const {
  CodeTable table{};
  for (unsigned byte = 0; byte < lengths_.size(); ++byte) {
    if (lengths_[byte] == kUnused) continue;
    for (unsigned at = bits_[byte]; at < kTableEntries; at += 1U << lengths_[byte]) {
      table.entries[at] = byte << 8 | lengths_[byte];
    }
  }
  return table;
}

}  // namespace libpager
