#include "libpager/model/checkpoint.h"

#include <algorithm>
#include <iterator>

#include "libpager/base/error.h"
#include "libpager/model/names.h"
#include "libpager/model/read_limits.h"

namespace libpager {

void Checkpoint::Append(Checkpoint part) {
  if (tensors.size() + part.tensors.size() > kMaxTensors) {
    FailFile(part.files.front()->path(), "takes the model over the limit of {} tensors",
             kMaxTensors);
  }
  format = part.format;
  std::ranges::move(part.files, std::back_inserter(files));
  std::ranges::move(part.tensors, std::back_inserter(tensors));
  std::ranges::move(part.warnings, std::back_inserter(warnings));
  metadata.Merge(std::move(part.metadata));
}

std::optional<uint64_t> CountElements(std::span<const int64_t> shape) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) return std::nullopt;
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  uint64_t count = 1;
  for (const uint64_t size : shape) {
    if (size > 8 * kMaxFileBytes / count) return std::nullopt;
    count *= size;
  }
  return count;
}

void FailTruncated(const File& file, Bytes needed) {
  FailFile(file.path(),
           "is truncated, as by a cut download: it has {} bytes, and its header calls for {}",
           file.size(), needed);
}

void FailTensor(const File& file, const std::string& name, const std::string& problem) {
  constexpr size_t kLongestQuote = 200;
  Fail(PAGER_ERROR_BAD_FILE, "{}: tensor '{}' {}", Printable(file.path()),
       Printable(name.substr(0, kLongestQuote)), problem);
}

void CheckLayout(Checkpoint& part, Bytes data_start, Bytes alignment) {
  const File& file = *part.files.front();
  std::vector<std::pair<Bytes, const Tensor*>> by_offset;
  Bytes end = data_start;
  for (const Tensor& tensor : part.tensors) {
    if (tensor.bytes > 0) by_offset.emplace_back(OffsetOf(tensor), &tensor);
  }
  std::ranges::sort(by_offset);
  const Tensor* previous = nullptr;
  for (const auto& [offset, tensor] : by_offset) {
    if (previous != nullptr && offset < end) {
      FailTensor(file, tensor->name, Format("overlaps tensor '{}'", Printable(previous->name)));
    }
    end = offset + tensor->bytes;
    previous = tensor;
  }
  // A file with no data may stop short of the padding that would precede it.
  if (previous != nullptr && end > file.size()) FailTruncated(file, end);
  if (file.size() > RoundUp(end, alignment)) {
    part.warnings.push_back(Format("{} has {} bytes after its last tensor, which are ignored",
                                   Printable(file.path()), file.size() - RoundUp(end, alignment)));
  }
}

void WarnOfUnknownTypes(Checkpoint& part, std::vector<std::string> types) {
  if (types.empty()) return;
  const size_t tensor_count = types.size();
  std::ranges::sort(types);
  types.erase(std::unique(types.begin(), types.end()), types.end());
  constexpr size_t kMostNamed = 8;
  part.warnings.push_back(Format("{} has {} tensor(s) of unknown type ({}), paged as plain bytes",
                                 Printable(part.files.front()->path()), tensor_count,
                                 ListOf(types, {}, kMostNamed)));
}

}  // namespace libpager
