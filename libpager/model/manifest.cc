#include "libpager/model/manifest.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr Bytes kLargestModel = Bytes{1} << 46;  // Keeps every sum far from overflow.
constexpr Bytes kLargestDeclaredAlignment = 4096;
constexpr Bytes kLargestPadding = kGiB;

void CheckSound(const Tensor& tensor, Bytes bytes_so_far) {
  const auto refuse = [&](const char* why) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "tensor '{}' {}", Printable(tensor.name), why);
  };
  if (tensor.bytes > kLargestModel - bytes_so_far) refuse("takes the model past 64 TiB");
  if (tensor.tail_padding > kLargestPadding) refuse("asks for over 1 GiB of padding");
  if (tensor.alignment > kLargestDeclaredAlignment || std::popcount(tensor.alignment) > 1) {
    refuse("needs an alignment that is a power of two up to 4096");
  }
  if (const auto* extent = std::get_if<FileExtent>(&tensor.origin)) {
    const Bytes size = extent->file->size();
    if (tensor.bytes > 0 && (extent->offset > size || tensor.bytes > size - extent->offset)) {
      Fail(PAGER_ERROR_BAD_FILE,
           "{} is truncated: it has {} bytes, and tensor '{}' needs {} from offset {}",
           Printable(extent->file->path()), size, Printable(tensor.name), tensor.bytes,
           extent->offset);
    }
  }
}

}  // namespace

TensorId Manifest::Add(Tensor tensor, const std::string& weight_name, WeightKind kind) {
  CheckSound(tensor, bytes_);
  const auto id = static_cast<TensorId>(tensors_.size());
  if (Find(tensor.name)) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "tensor '{}' is declared twice", Printable(tensor.name));
  }
  tensor.weight = weight_ids_.Find(weight_name, weights_).value_or(weights_.size());
  if (tensor.weight == weights_.size()) {
    weights_.push_back({.name = weight_name, .kind = kind});
    weight_ids_.Add(weights_.back().name, tensor.weight);
  }
  Weight& weight = weights_[tensor.weight];
  weight.tensors.push_back(id);
  weight.bytes += tensor.bytes;
  bytes_ += tensor.bytes;
  tensors_.push_back(std::move(tensor));
  tensor_ids_.Add(tensors_.back().name, id);
  return id;
}

void Manifest::Reserve(size_t tensors, size_t weights) {
  tensors_.reserve(tensors_.size() + tensors);
  tensor_ids_.Reserve(tensors_.size() + tensors);
  weights_.reserve(weights_.size() + weights);
  weight_ids_.Reserve(weights_.size() + weights);
}

void Manifest::ReplaceFiles(
    const std::map<const File*, std::shared_ptr<const File>>& replacements) {
  for (Tensor& tensor : tensors_) {
    auto* extent = std::get_if<FileExtent>(&tensor.origin);
    if (extent != nullptr && replacements.contains(extent->file.get()))
      extent->file = replacements.at(extent->file.get());
  }
}

std::set<std::shared_ptr<const File>> Manifest::Files() const {
  std::set<std::shared_ptr<const File>> files;
  for (const Tensor& tensor : tensors_) {
    if (const auto* extent = std::get_if<FileExtent>(&tensor.origin)) files.insert(extent->file);
  }
  return files;
}

void Manifest::SetOrder(std::vector<WeightId> order) {
  for (const WeightId weight : order) {
    if (weight >= weights_.size()) {
      Fail(PAGER_ERROR_INVALID_ARGUMENT, "the order names weight {}, and the model has {}", weight,
           weights_.size());
    }
  }
  order_ = std::move(order);
}

bool Manifest::HasRoutedWeights() const {
  return std::ranges::find(weights_, WeightKind::kRouted, &Weight::kind) != weights_.end();
}

std::optional<TensorId> Manifest::Find(const std::string& name) const {
  return tensor_ids_.Find(name, tensors_);
}

const Tensor& Manifest::RequireTensor(uint64_t id) const {
  if (id >= tensors_.size())
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "there is no tensor {}: the model has {}", id,
         tensors_.size());
  return tensors_[id];
}

const Tensor& Manifest::TensorOf(const pager_range& range) const {
  const Tensor& tensor = RequireTensor(range.tensor);
  if (range.offset > tensor.bytes || range.bytes > tensor.bytes - range.offset) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "{} bytes from offset {} do not lie in '{}', which has {}",
         range.bytes, range.offset, Printable(tensor.name), tensor.bytes);
  }
  return tensor;
}

std::vector<WeightId> Manifest::Order() const {
  if (!order_.empty()) return order_;
  std::vector<WeightId> order(weights_.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace libpager
