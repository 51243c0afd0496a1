#include "libpager/transfer/graph_runner.h"

#include <algorithm>
#include <set>

#include "libpager/base/ordering.h"

namespace libpager {

GraphRunner::~GraphRunner() {
  for (const auto& [event, stream] : nodes_) device_.DestroyEvent(event);
}

bool GraphRunner::CanRun(const Recipe& recipe) {
  return std::ranges::all_of(recipe.reads, &Read::is_registered);
}

GraphRunner::Node GraphRunner::Record(Stream stream) {
  if (nodes_.size() == nodes_.capacity()) nodes_.reserve(2 * nodes_.size() + 1);
  device_.Record(nodes_.emplace_back(device_.CreateEvent(), stream).first, stream);
  return nodes_.size() - 1;
}

void GraphRunner::Await(Stream side, std::span<const Node> nodes) {
  if (std::ranges::count(joined_, side) == 0) {
    device_.StreamWait(side, nodes_.front().first);
    joined_.push_back(side);
  }
  for (const Node node : std::set(nodes.begin(), nodes.end()))
    device_.StreamWait(side, nodes_[node].first);
}

GraphRunner::Node GraphRunner::Run(Recipe recipe, std::span<const Node> readers,
                                   std::optional<Node> decoded) {
  std::vector<Node> after;
  if (Keeps(Ordering::kGraphFillAfterReads)) after.assign(readers.begin(), readers.end());
  if (!recipe.moves_nothing() || !recipe.decode) {
    std::vector<Node> input_users;
    if (decoded && Keeps(Ordering::kGraphCopyAfterDecode)) input_users.push_back(*decoded);
    Await(copies_.get(), recipe.decode ? input_users : after);
    for (const Read& read : std::exchange(recipe.reads, {}))
      recipe.copies.push_back(read.FromWindow());
    MergeNeighbours(recipe);
    for (const Copy& copy : recipe.copies)
      device_.Upload(copies_.get(), copy.device, copy.host, copy.bytes);
    const Node copied = Record(copies_.get());
    if (!recipe.decode) return copied;
    if (Keeps(Ordering::kDecodeAfterCopy)) after.push_back(copied);
  }
  return Run(after,
             [&](Stream side) { device_.LaunchCodec(side, Codec::kUnpack, *recipe.decode); });
}

GraphRunner::Node GraphRunner::Run(std::span<const Node> after,
                                   absl::FunctionRef<void(Stream)> work) {
  Await(decodes_.get(), after);
  work(decodes_.get());
  return Record(decodes_.get());
}

// The latest of each side stream stands for all.
void GraphRunner::HoldBack(Stream stream, std::span<const Node> results) {
  for (const Stream side : joined_) {
    std::optional<Node> latest;
    for (const Node node : results) {
      if (nodes_[node].second == side) latest = std::max(latest.value_or(0), node);
    }
    if (latest && Keeps(Ordering::kGraphReadAfterFill))
      device_.StreamWait(stream, nodes_[*latest].first);
  }
}

}  // namespace libpager
