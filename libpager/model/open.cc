#include "libpager/model/open.h"

#include <algorithm>
#include <functional>

#include "libpager/model/file_name.h"
#include "libpager/model/folder.h"
#include "libpager/model/order.h"
#include "libpager/model/parts.h"
#include "libpager/model/roles.h"

namespace libpager {

Manifest OpenModel(const std::string& path) {
  Checkpoint checkpoint =
      IsFolder(path) ? ReadFolder(ResolveSnapshot(path)) : ReadWithOtherParts(path);
  std::vector<Group> groups = GroupByModule(std::move(checkpoint.tensors));
  SortByUse(groups);
  const bool has_head = std::ranges::any_of(groups, IsOutputHead, &Group::name);
  if (!has_head) std::ranges::stable_partition(groups, std::not_fn(IsTokenEmbedding));
  Manifest manifest;
  for (Group& group : groups) {
    const WeightKind kind = has_head && IsTokenEmbedding(group) ? WeightKind::kTable
                            : ExpertsShownBy(group)             ? WeightKind::kExpert
                                                                : WeightKind::kDense;
    for (Tensor& tensor : group.tensors) manifest.Add(std::move(tensor), group.name, kind);
  }
  for (std::string& warning : checkpoint.warnings) manifest.Warn(std::move(warning));
  return manifest;
}

}  // namespace libpager
