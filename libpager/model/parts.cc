#include "libpager/model/parts.h"

#include <algorithm>
#include <set>

#include "libpager/base/error.h"
#include "libpager/model/file_name.h"
#include "libpager/model/json.h"
#include "libpager/model/name_index.h"
#include "libpager/model/read_limits.h"

namespace libpager {
namespace {

// Reads one file of weights, which must be in `format`.
Checkpoint ReadPart(const std::string& path, FileFormat format) {
  const auto file = std::make_shared<const File>(path);
  const bool is_gguf = format == FileFormat::kGguf;
  if (Sniff(*file) != format) {
    FailFile(path, "is not a {} file, as its name or its index says",
             is_gguf ? "GGUF" : "safetensors");
  }
  return is_gguf ? ReadGguf(file) : ReadSafetensors(file);
}

[[noreturn]] void FailMissingShard(const std::string& path, size_t missing, size_t total) {
  Fail(PAGER_ERROR_BAD_FILE, "the shard {} is missing ({} of {} not there)", Printable(path),
       missing, total);
}

// A model.safetensors.index.json. It says which files to read; their headers say what is in them.
class ShardIndex {
 public:
  // Throws if the file is no index, or names a shard outside its own folder.
  explicit ShardIndex(std::string path) : path_(std::move(path)) {
    const File file(path_);
    RefuseWellKnownImpostors(file);
    const auto visit = [&](JsonPath keys, const JsonValue& value) {
      if (keys.size() != 2) return;
      if (keys[0] == "metadata" && keys[1] == "total_size" && value.type == JsonValue::kInteger) {
        total_size_ = value.integer;
      }
      if (keys[0] == "weight_map") AddEntry(keys[1], value.text);
    };
    VisitJson(ReadJsonText(file, kMaxHeaderBytes), Printable(path_), visit);
    if (shards_.empty()) {
      FailFile(path_, "is JSON, but not a model or its index: it has no weight_map");
    }
  }
  ShardIndex(const ShardIndex&) = delete;
  ShardIndex& operator=(const ShardIndex&) = delete;

  bool Lists(std::string_view shard) const { return shards_.contains(shard); }

  std::vector<std::string> MissingShards() const {
    std::vector<std::string> missing;
    for (const std::string& shard : shards_) {
      if (!Exists(PathOf(shard))) missing.push_back(PathOf(shard));
    }
    return missing;
  }

  // Warns where the index and the shards disagree.
  Checkpoint ReadShards() {
    const std::vector<std::string> missing = MissingShards();
    if (!missing.empty()) FailMissingShard(missing.front(), missing.size(), shards_.size());
    Checkpoint whole;
    bool has_strays = false;
    for (const std::string& shard : shards_) {
      Checkpoint part = ReadPart(PathOf(shard), FileFormat::kSafetensors);
      for (const Tensor& tensor : part.tensors) {
        Entry* entry = Find(tensor.name);
        if (entry == nullptr) continue;
        if (entry->shard == &shard) {
          entry->holder = &FileOf(tensor);
        } else {
          has_strays = true;
        }
      }
      whole.Append(std::move(part));
    }
    // Where two shards have a tensor, the one that the index names stays.
    std::erase_if(whole.tensors, [&](const Tensor& tensor) {
      const Entry* entry = has_strays ? Find(tensor.name) : nullptr;
      return entry != nullptr && entry->holder != nullptr && entry->holder != &FileOf(tensor);
    });
    const size_t misplaced = std::ranges::count(entries_, nullptr, &Entry::holder);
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

 private:
  struct Entry {
    std::string name;
    const std::string* shard;      // Into shards_.
    const File* holder = nullptr;  // That shard, once it is seen to have the tensor.
  };

  std::string PathOf(const std::string& shard) const { return JoinPath(FolderOf(path_), shard); }

  Entry* Find(std::string_view tensor) {
    const std::optional<uint32_t> position = entry_index_.Find(tensor, entries_);
    return position ? &entries_[*position] : nullptr;
  }

  void AddEntry(const std::string& tensor, std::string_view shard) {
    if (entries_.size() == kMaxTensors) {
      FailFile(path_, "lists more than the limit of {} tensors", kMaxTensors);
    }
    if (shard.empty() || std::max(tensor.size(), shard.size()) > kMaxNameBytes) {
      FailFile(path_, "has a weight_map entry that is not a tensor and a file name");
    }
    if (!StaysInside(shard)) {
      FailFile(path_, "names the shard '{}', which is outside its folder", Printable(shard));
    }
    if (Find(tensor) != nullptr) return;
    entry_index_.Add(tensor, entries_.size());
    entries_.push_back({tensor, &*shards_.emplace(shard).first});
  }

  const std::string path_;
  std::set<std::string, std::less<>> shards_;  // Relative to the index's folder.
  std::vector<Entry> entries_;
  NameIndex entry_index_;
  std::optional<int64_t> total_size_;
};

// The files beside `path` that belong to the same model and variant, of any age.
std::vector<FileName> ListRelatives(const std::string& path, const FileName& name) {
  std::vector<FileName> files = ListModelFiles(FolderOf(path));
  std::erase_if(files, [&](const FileName& file) {
    return file.stem != name.stem || file.variant != name.variant ||
           (file.format == FileFormat::kGguf) != (name.format == FileFormat::kGguf);
  });
  return files;
}

// Parts count from 1, but some series have a part 0 as well.
Checkpoint ReadSeries(const std::string& path, const FileName& name, FileFormat format) {
  const auto path_of = [&](uint32_t part) { return JoinPath(FolderOf(path), name.Sibling(part)); };
  const uint32_t first = Exists(path_of(0)) ? 0 : 1;
  for (uint32_t part = first; part <= name.part_count; ++part) {
    if (Exists(path_of(part))) continue;
    const size_t present =
        std::ranges::count_if(ListRelatives(path, name), [&](const FileName& file) {
          return file.part_count == name.part_count && file.name == name.Sibling(file.part) &&
                 Exists(path_of(file.part));
        });
    const size_t total = size_t{name.part_count} + 1 - first;
    FailMissingShard(path_of(part), total - present, total);
  }
  Checkpoint whole;
  for (uint32_t part = first; part <= name.part_count; ++part) {
    Checkpoint next = ReadPart(path_of(part), format);
    const std::optional<int64_t> number = next.metadata.Integer("split.no");
    if (number && *number != part - first) {
      FailFile(path_of(part), "is not the part that its name says: its split.no is {}", *number);
    }
    whole.Append(std::move(next));
  }
  return whole;
}

Checkpoint ReadGgufParts(const std::shared_ptr<const File>& file,
                         const std::optional<FileName>& name) {
  const std::string& path = file->path();
  Checkpoint whole = ReadGguf(file);
  // The keys decide: a merged file may keep the name of a part.
  const int64_t count = whole.metadata.Integer("split.count").value_or(1);
  if (count <= 1) return whole;
  if (!name || name->part_count != count) {
    FailFile(path,
             "is one of {} parts, and the others cannot be found: name them "
             "NAME-00001-of-{:05}.gguf and so on",
             count, count);
  }
  whole = ReadSeries(path, *name, FileFormat::kGguf);
  const std::optional<int64_t> expected = whole.metadata.Integer("split.tensors.count");
  if (expected && static_cast<size_t>(*expected) != whole.tensors.size()) {
    Fail(PAGER_ERROR_BAD_FILE,
         "the parts of {} do not belong together: they have {} tensors, and should have {}",
         Printable(path), whole.tensors.size(), *expected);
  }
  return whole;
}

// An index knows best, since it can add files from outside the series.
Checkpoint ReadShards(const std::string& path, const FileName& name) {
  for (const FileName& file : ListRelatives(path, name)) {
    if (file.format != FileFormat::kJson) continue;
    ShardIndex index(JoinPath(FolderOf(path), file.name));
    if (index.Lists(name.name)) return index.ReadShards();
  }
  return ReadSeries(path, name, FileFormat::kSafetensors);
}

// Saving a model again in other shards, or in one file, can leave the old index behind.
Checkpoint ReadIndex(const std::string& path, const std::optional<FileName>& name) {
  ShardIndex index(path);
  if (!name || name->format != FileFormat::kJson) return index.ReadShards();
  const std::vector<FileName> relatives = ListRelatives(path, *name);
  const auto is_listed = [&](const FileName& file) { return index.Lists(file.name); };
  const auto successor = std::ranges::find_if(relatives, [&](const FileName& file) {
    return file.format == FileFormat::kSafetensors && !is_listed(file);
  });
  if (successor == relatives.end()) return index.ReadShards();
  if (index.MissingShards().empty() || std::ranges::any_of(relatives, is_listed)) {
    Checkpoint whole = index.ReadShards();
    whole.warnings.push_back(Format("{} does not list {}, which is not counted", Printable(path),
                                    Printable(successor->name)));
    return whole;
  }
  const std::string successor_path = JoinPath(FolderOf(path), successor->name);
  Checkpoint whole = successor->part_count == 0
                         ? ReadPart(successor_path, FileFormat::kSafetensors)
                         : ReadSeries(successor_path, *successor, FileFormat::kSafetensors);
  whole.warnings.push_back(Format("{} is stale: its shards are gone, so {} is read in their place",
                                  Printable(path), Printable(successor->name)));
  return whole;
}

bool NamesAPart(const std::string& path) {
  const std::optional<FileName> name = ParseFileName(BaseName(path));
  return name && name->part_count > 0;
}

// A link such as "current.gguf" may lead to a part, whose siblings lie beside the target. No other
// link is followed: those of a Hugging Face cache lead away from the siblings.
std::string FollowLinksToPart(const std::string& path) {
  constexpr int kMostLinks = 8;
  std::optional<std::string> hop = path;
  for (int i = 0; hop && i < kMostLinks; ++i, hop = LinkTarget(*hop)) {
    if (NamesAPart(*hop)) return *hop;
  }
  return path;
}

}  // namespace

Checkpoint ReadWithOtherParts(const std::string& path) {
  const auto file = std::make_shared<const File>(FollowLinksToPart(path));
  const std::optional<FileName> name = ParseFileName(BaseName(file->path()));
  const FileFormat format = Sniff(*file);
  if (format == FileFormat::kJson) return ReadIndex(file->path(), name);
  if (format == FileFormat::kGguf) return ReadGgufParts(file, name);
  return name && name->part_count > 0 ? ReadShards(file->path(), *name) : ReadSafetensors(file);
}

}  // namespace libpager
