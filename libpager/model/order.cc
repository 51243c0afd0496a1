// Module paths form a tree, and a forward pass walks it depth first. So each path becomes a string
// of bytes, one piece a segment, that sorts siblings by stage and then by name.
#include "libpager/model/order.h"

#include <iterator>
#include <unordered_set>

#include "libpager/model/names.h"
#include "libpager/model/roles.h"
#include "libpager/model/stages.h"

namespace libpager {
namespace {

using NameSet = std::unordered_set<std::string_view>;

// Every path that has a block below it.
NameSet FindBlockHolders(const std::vector<Group>& groups) {
  NameSet holders;
  for (const Group& group : groups) {
    std::string_view path = BlockOf(group.name);
    for (size_t dot = path.rfind('.'); dot != path.npos; dot = path.rfind('.')) {
      path = path.substr(0, dot);
      if (!holders.insert(path).second) break;
    }
  }
  return holders;
}

// Puts the length before each run of digits, so that "layer2" sorts before "layer10".
void AppendPiece(uint8_t stage, std::string_view segment, std::string& key) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  key += static_cast<char>(stage);
  for (auto next = segment.begin(); next != segment.end();) {
    const auto digits = std::find_if(next, segment.end(), is_digit);
    key.append(next, digits);
    next = std::find_if_not(digits, segment.end(), is_digit);
    if (digits == next) break;
    key += '0';
    key += static_cast<char>(std::min<ptrdiff_t>(next - digits, INT8_MAX));
    key.append(digits, next);
  }
  key += '\0';
}

void AppendSortKey(std::string_view name, const NameSet& block_holders, std::string& key) {
  constexpr uint8_t kNumbered = 0;
  const size_t block_length = BlockOf(name).size();
  for (std::string_view rest = name; !rest.empty();) {
    const std::string_view segment = TakeSegment(rest);
    const std::string_view path = name.substr(0, segment.data() + segment.size() - name.data());
    if (AsNumber(segment)) {
      AppendPiece(kNumbered, segment, key);
    } else if (IsOneOf(segment, {"resnets", "attentions"})) {
      // A UNet keeps these in two lists, and takes from each in turn.
      AppendPiece(kNumbered, TakeSegment(rest), key);
      key += segment == "resnets" ? 'a' : 'b';
    } else if (block_length > 0 && path.size() > block_length) {
      // FLUX keeps the norms of its queries and keys under a plain "norm".
      const bool norms_heads = segment == "norm" && IsOneOf(rest, {"query_norm", "key_norm"});
      AppendPiece(StageInBlock(norms_heads ? "q_norm" : segment), segment, key);
    } else {
      AppendPiece(StageInModel(segment, block_holders.contains(path)), segment, key);
    }
  }
}

}  // namespace

void SortByUse(std::vector<Group>& groups) {
  const NameSet block_holders = FindBlockHolders(groups);
  std::string buffer;  // All the keys, side by side, which sorts faster than scattered strings.
  std::vector<size_t> starts = {0};
  for (const Group& group : groups) {
    AppendSortKey(group.name, block_holders, buffer);
    starts.push_back(buffer.size());
  }
  std::vector<std::pair<std::string_view, size_t>> keys(groups.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    keys[i] = {std::string_view(buffer).substr(starts[i], starts[i + 1] - starts[i]), i};
  }
  std::ranges::sort(keys);
  std::vector<Group> sorted;
  sorted.reserve(groups.size());
  for (const auto& [key, index] : keys) sorted.push_back(std::move(groups[index]));
  groups = std::move(sorted);
}

void MoveEmbeddingLast(std::vector<Group>& groups) {
  std::vector<Group> tables;
  std::ranges::copy_if(groups, std::back_inserter(tables), IsTokenEmbedding);
  std::erase_if(groups, IsTokenEmbedding);
  std::ranges::move(tables, std::back_inserter(groups));
}

}  // namespace libpager
