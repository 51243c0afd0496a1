#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "libpager/base/units.h"
#include "libpager/model/name_index.h"
#include "libpager/os/file.h"
#include "pager/pager.h"

namespace libpager {

using TensorId = uint32_t;
using WeightId = uint32_t;

struct FileExtent {
  std::shared_ptr<const File> file;
  Bytes offset = 0;
};
struct CallerMemory {
  const std::byte* data = nullptr;
};
struct CallerCallback {
  pager_read_fn read = nullptr;
  void* user = nullptr;
};
using Origin = std::variant<FileExtent, CallerMemory, CallerCallback>;

struct Tensor {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;  // Outermost dimension first.
  Bytes bytes = 0;
  Origin origin;
  Bytes alignment = 0;  // 0 if the caller does not mind.
  Bytes tail_padding = 0;
  WeightId weight = 0;  // Set by Manifest::Add.
};

// For a tensor that lies in a file.
inline Bytes OffsetOf(const Tensor& tensor) { return std::get<FileExtent>(tensor.origin).offset; }
inline const File& FileOf(const Tensor& tensor) {
  return *std::get<FileExtent>(tensor.origin).file;
}

enum class WeightKind {
  kDense,   // Read whole in every step.
  kTable,   // An untied embedding: a step reads a few rows.
  kExpert,  // One expert of a mixture, or a fused stack of them.
  kRouted,  // The same, from a caller who says that it pins only the routed ones.
};

// The tensors that are pinned together.
struct Weight {
  std::string name;
  WeightKind kind = WeightKind::kDense;
  std::vector<TensorId> tensors;
  Bytes bytes = 0;
};

// What a model consists of. The file readers and callers of the C ABI both fill one in.
class Manifest {
 public:
  // Adds `tensor` to the weight of that name, which is new or not. Weights are numbered as they
  // first appear. Throws, changing nothing, if the name is taken or the tensor is unsound.
  TensorId Add(Tensor tensor, const std::string& weight_name, WeightKind kind = WeightKind::kDense);

  // Makes room for this many more, so that adding them moves nothing.
  void Reserve(size_t tensors, size_t weights);

  // Each by one with the same bytes.
  void ReplaceFiles(const std::map<const File*, std::shared_ptr<const File>>& replacements);

  void SetOrder(std::vector<WeightId> order);
  void Warn(std::string warning) { warnings_.push_back(std::move(warning)); }

  const std::vector<Tensor>& tensors() const { return tensors_; }
  const std::vector<Weight>& weights() const { return weights_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  Bytes bytes() const { return bytes_; }
  bool HasRoutedWeights() const;
  std::set<std::shared_ptr<const File>> Files() const;
  std::optional<TensorId> Find(const std::string& name) const;

  // These throw if the caller has named none, or bytes outside it.
  const Tensor& RequireTensor(uint64_t id) const;
  const Tensor& TensorOf(const pager_range& range) const;

  // The weights that one step pins: as set, or else each once, by number.
  std::vector<WeightId> Order() const;

 private:
  std::vector<Tensor> tensors_;
  std::vector<Weight> weights_;
  std::vector<WeightId> order_;
  std::vector<std::string> warnings_;
  NameIndex tensor_ids_;
  NameIndex weight_ids_;
  Bytes bytes_ = 0;
};

}  // namespace libpager
