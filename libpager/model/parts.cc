#include "libpager/model/parts.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/model/file_name.h"
#include "libpager/model/shard_index.h"

namespace libpager {
namespace {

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
    const ShardIndex index(JoinPath(FolderOf(path), file.name));
    if (index.shards().contains(name.name)) return index.ReadShards();
  }
  return ReadSeries(path, name, FileFormat::kSafetensors);
}

// Saving a model again in other shards, or in one file, can leave the old index behind.
Checkpoint ReadIndex(const std::string& path, const std::optional<FileName>& name) {
  const ShardIndex index(path);
  if (!name || name->format != FileFormat::kJson) return index.ReadShards();
  const std::vector<FileName> relatives = ListRelatives(path, *name);
  const auto is_listed = [&](const FileName& file) { return index.shards().contains(file.name); };
  const auto successor = std::ranges::find_if(relatives, [&](const FileName& file) {
    return file.format == FileFormat::kSafetensors && !is_listed(file);
  });
  if (successor == relatives.end()) return index.ReadShards();
  if (index.HasEveryShard() || std::ranges::any_of(relatives, is_listed)) {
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
