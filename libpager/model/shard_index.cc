#include "libpager/model/shard_index.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/model/file_name.h"
#include "libpager/model/json.h"
#include "libpager/model/read_limits.h"

namespace libpager {

ShardIndex::ShardIndex(std::string path) : path_(std::move(path)) {
  const File file(path_);
  RefuseWellKnownImpostors(file);
  const std::string subject = Printable(path_);
  const auto visit = [&](JsonPath keys, const JsonValue& value) {
    if (keys.size() != 2) return;
    if (keys[0] == "metadata" && keys[1] == "total_size" && value.type == JsonValue::kInteger) {
      total_size_ = value.integer;
    }
    if (keys[0] == "weight_map") AddEntry(keys[1], value.text);
  };
  VisitJson(ReadJsonText(file, kMaxHeaderBytes), subject, visit);
  if (shards_.empty()) {
    Fail(PAGER_ERROR_BAD_FILE, "{} is JSON, but not a model or its index: it has no weight_map",
         subject);
  }
}

void ShardIndex::AddEntry(const std::string& tensor, std::string_view shard) {
  if (entries_.size() == kMaxTensors) {
    FailFile(path_, "lists more than the limit of {} tensors", kMaxTensors);
  }
  if (shard.empty() || std::max(tensor.size(), shard.size()) > kMaxNameBytes) {
    FailFile(path_, "has a weight_map entry that is not a tensor and a file name");
  }
  if (!StaysInside(shard)) {
    FailFile(path_, "names the shard '{}', which is outside its folder", Printable(shard));
  }
  if (entry_index_.Find(tensor, entries_)) return;
  auto known = shards_.find(shard);
  if (known == shards_.end()) known = shards_.emplace(shard).first;
  entry_index_.Add(tensor, entries_.size());
  entries_.push_back({tensor, &*known});
}

bool ShardIndex::HasEveryShard() const {
  return std::ranges::all_of(
      shards_, [&](const std::string& shard) { return Exists(JoinPath(FolderOf(path_), shard)); });
}

Checkpoint ShardIndex::ReadShards() const {
  std::vector<std::string> missing;
  for (const std::string& shard : shards_) {
    std::string path = JoinPath(FolderOf(path_), shard);
    if (!Exists(path)) missing.push_back(std::move(path));
  }
  if (!missing.empty()) FailMissingShard(missing.front(), missing.size(), shards_.size());

  Checkpoint whole;
  std::vector<const std::string*> found_in;
  for (const std::string& shard : shards_) {
    whole.Append(ReadPart(JoinPath(FolderOf(path_), shard), FileFormat::kSafetensors));
    found_in.resize(whole.tensors.size(), &shard);
  }
  const size_t misplaced = Reconcile(whole, found_in);
  Bytes bytes = 0;
  for (const Tensor& tensor : whole.tensors) bytes += tensor.bytes;
  if (misplaced > 0) {
    whole.warnings.push_back(
        Format("{} is stale: {} of its tensors are not in the shard that it names",
               Printable(path_), misplaced));
  } else if (total_size_ && static_cast<Bytes>(*total_size_) != bytes) {
    whole.warnings.push_back(
        Format("{} has a stale total_size: it says {} bytes, and the tensors have {}",
               Printable(path_), *total_size_, bytes));
  }
  return whole;
}

// Where two shards have a tensor, keeps the one that the index names. Returns the number of entries
// whose tensor is not in their shard.
size_t ShardIndex::Reconcile(Checkpoint& whole,
                             const std::vector<const std::string*>& found_in) const {
  std::vector<const File*> holder(entries_.size());  // Of each entry that is right.
  bool has_strays = false;
  for (size_t i = 0; i < whole.tensors.size(); ++i) {
    const std::optional<uint32_t> entry = entry_index_.Find(whole.tensors[i].name, entries_);
    if (!entry) continue;
    if (entries_[*entry].shard == found_in[i]) {
      holder[*entry] = &FileOf(whole.tensors[i]);
    } else {
      has_strays = true;
    }
  }
  if (has_strays) {
    std::erase_if(whole.tensors, [&](const Tensor& tensor) {
      const std::optional<uint32_t> entry = entry_index_.Find(tensor.name, entries_);
      return entry && holder[*entry] != nullptr && holder[*entry] != &FileOf(tensor);
    });
  }
  return std::ranges::count(holder, nullptr);
}

Checkpoint ReadPart(const std::string& path, FileFormat format) {
  const auto file = std::make_shared<const File>(path);
  const bool is_gguf = format == FileFormat::kGguf;
  if (Sniff(*file) != format) {
    FailFile(path, "is not a {} file, as its name or its index says",
             is_gguf ? "GGUF" : "safetensors");
  }
  return is_gguf ? ReadGguf(file) : ReadSafetensors(file);
}

void FailMissingShard(const std::string& path, size_t missing, size_t total) {
  Fail(PAGER_ERROR_BAD_FILE, "the shard {} is missing ({} of {} not there)", Printable(path),
       missing, total);
}

}  // namespace libpager
