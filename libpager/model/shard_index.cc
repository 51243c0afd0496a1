#include "libpager/model/shard_index.h"

#include <algorithm>
#include <unordered_set>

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
    if (keys[0] != "weight_map") return;
    if (shard_of_tensor_.size() == kMaxTensors || shards_.size() == kMaxTensors) {
      Fail(PAGER_ERROR_BAD_FILE, "{} lists more than the limit of {} tensors", subject,
           kMaxTensors);
    }
    if (value.text.empty() || std::max(keys[1].size(), value.text.size()) > kMaxNameBytes) {
      Fail(PAGER_ERROR_BAD_FILE, "{} has a weight_map entry that is not a tensor and a file name",
           subject);
    }
    auto shard = shards_.find(value.text);
    if (shard == shards_.end()) {
      if (!StaysInside(value.text)) {
        Fail(PAGER_ERROR_BAD_FILE, "{} names the shard '{}', which is outside its folder", subject,
             Printable(value.text));
      }
      shard = shards_.emplace(value.text).first;
    }
    shard_of_tensor_[keys[1]] = &*shard;
  };
  VisitJson(ReadJsonText(file, kMaxHeaderBytes), subject, visit);
  if (shards_.empty()) {
    Fail(PAGER_ERROR_BAD_FILE, "{} is JSON, but not a model or its index: it has no weight_map",
         subject);
  }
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
  std::unordered_set<std::string_view> in_place;  // The tensors that are where the index says.
  std::vector<size_t> strays;                     // Those that it puts in another shard.
  for (const std::string& shard : shards_) {
    size_t next = whole.tensors.size();
    whole.Append(ReadPart(JoinPath(FolderOf(path_), shard), FileFormat::kSafetensors));
    for (; next < whole.tensors.size(); ++next) {
      const auto entry = shard_of_tensor_.find(whole.tensors[next].name);
      if (entry == shard_of_tensor_.end()) continue;
      if (entry->second == &shard) {
        in_place.insert(entry->first);
      } else {
        strays.push_back(next);
      }
    }
  }

  // Where two shards have a tensor, the index chooses.
  std::vector<bool> superseded(whole.tensors.size());
  for (const size_t stray : strays)
    superseded[stray] = in_place.contains(whole.tensors[stray].name);
  std::vector<Tensor> kept;
  kept.reserve(whole.tensors.size());
  Bytes bytes = 0;
  for (size_t i = 0; i < whole.tensors.size(); ++i) {
    if (superseded[i]) continue;
    bytes += whole.tensors[i].bytes;
    kept.push_back(std::move(whole.tensors[i]));
  }
  whole.tensors = std::move(kept);

  if (in_place.size() != shard_of_tensor_.size()) {
    whole.warnings.push_back(
        Format("{} is stale: {} of its tensors are not in the shard that it names",
               Printable(path_), shard_of_tensor_.size() - in_place.size()));
  } else if (total_size_ && static_cast<Bytes>(*total_size_) != bytes) {
    whole.warnings.push_back(
        Format("{} has a stale total_size: it says {} bytes, and the tensors have {}",
               Printable(path_), *total_size_, bytes));
  }
  return whole;
}

Checkpoint ReadPart(const std::string& path, FileFormat format) {
  const auto file = std::make_shared<const File>(path);
  const bool is_gguf = format == FileFormat::kGguf;
  if (Sniff(*file) != format) {
    Fail(PAGER_ERROR_BAD_FILE, "{} is not a {} file, as its name or its index says",
         Printable(path), is_gguf ? "GGUF" : "safetensors");
  }
  return is_gguf ? ReadGguf(file) : ReadSafetensors(file);
}

void FailMissingShard(const std::string& path, size_t missing, size_t total) {
  Fail(PAGER_ERROR_BAD_FILE, "the shard {} is missing ({} of {} not there)", Printable(path),
       missing, total);
}

}  // namespace libpager
