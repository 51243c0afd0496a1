#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "libpager/model/checkpoint.h"

namespace libpager {

// A model.safetensors.index.json. It says which files to read; their headers say what is in them.
class ShardIndex {
 public:
  // Throws if the file is no index, or names a shard outside its own folder.
  explicit ShardIndex(std::string path);
  ShardIndex(const ShardIndex&) = delete;
  ShardIndex& operator=(const ShardIndex&) = delete;

  // Relative to the index's folder.
  const std::set<std::string, std::less<>>& shards() const { return shards_; }
  bool HasEveryShard() const;

  // Warns where the index and the shards disagree.
  Checkpoint ReadShards() const;

 private:
  struct Entry {
    std::string name;
    const std::string* shard;  // Into shards_.
  };

  void AddEntry(const std::string& tensor, std::string_view shard);
  size_t Reconcile(Checkpoint& whole, const std::vector<const std::string*>& found_in) const;

  std::string path_;
  std::set<std::string, std::less<>> shards_;
  std::vector<Entry> entries_;
  NameIndex entry_index_;
  std::optional<int64_t> total_size_;
};

// Reads one file of weights, which must be in `format`.
Checkpoint ReadPart(const std::string& path, FileFormat format);

[[noreturn]] void FailMissingShard(const std::string& path, size_t missing, size_t total);

}  // namespace libpager
