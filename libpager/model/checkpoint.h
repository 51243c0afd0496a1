#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "libpager/model/manifest.h"
#include "libpager/model/settings.h"
#include "libpager/model/sniff.h"

namespace libpager {

// What the headers of one file say, or of all the parts of one model, before any interpretation.
struct Checkpoint {
  FileFormat format = FileFormat::kSafetensors;
  std::vector<std::shared_ptr<const File>> files;
  std::vector<Tensor> tensors;
  Settings metadata;
  std::vector<std::string> warnings;

  // Adds another part. Where both have a key of metadata, the earlier part's stays.
  void Append(Checkpoint part);
};

// Each reads one file, and checks that its tensors lie inside it and apart from each other.
Checkpoint ReadSafetensors(const std::shared_ptr<const File>& file);
Checkpoint ReadGguf(const std::shared_ptr<const File>& file);

// What the two readers share.

// Nothing if a dimension is negative, or if no file could hold so many.
std::optional<uint64_t> CountElements(std::span<const int64_t> shape);

[[noreturn]] void FailTruncated(const File& file, Bytes needed);
[[noreturn]] void FailTensor(const File& file, const std::string& name, const std::string& problem);

// Refuses overlaps and a file that ends early, and warns of bytes after the last tensor, which may
// be padded to `alignment`.
void CheckLayout(Checkpoint& part, Bytes data_start, Bytes alignment);

// One warning for all the `types` that the reader does not know.
void WarnOfUnknownTypes(Checkpoint& part, std::vector<std::string> types);

}  // namespace libpager
