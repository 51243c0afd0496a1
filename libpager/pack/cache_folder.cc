#include "libpager/pack/cache_folder.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/os/path.h"
#include "libpager/os/process.h"
#include "libpager/pack/cache_format.h"

namespace libpager {
namespace {

constexpr std::string_view kExtension = ".pack";

std::string RequiredCacheFolder() {
  const std::optional<std::string> folder = CacheFolder();
  if (!folder)
    Fail(PAGER_ERROR_NOT_FOUND, "there is no folder for caches: set XDG_CACHE_HOME or HOME");
  return *folder;
}

// How the names of a model's caches start.
std::string NameOfModel(const std::string& known_path) {
  constexpr size_t kLongestName = 100;
  return BaseName(known_path).substr(0, kLongestName) + "-";
}

// Sorted.
std::vector<std::string> CachesStartingWith(std::string_view start) {
  const std::string folder = RequiredCacheFolder();
  std::vector<std::string> paths;
  if (StatusOf(folder).kind == PathStatus::Kind::kMissing) return paths;
  for (const std::string& name : NamesIn(folder)) {
    if (!name.starts_with(start) || !name.ends_with(kExtension)) continue;
    std::string path = JoinPath(folder, name);
    if (StatusOf(path).kind == PathStatus::Kind::kFile) paths.push_back(std::move(path));
  }
  std::ranges::sort(paths);
  return paths;
}

// Neither system takes the other's paths for absolute ones.
bool IsOfOtherSystem(const CacheDirectory& cache) {
  return !cache.model_path.empty() && !IsAbsolute(cache.model_path);
}

// Fine-tunes share their files' names and sizes. Every page is still compared before it is used.
bool SeemsToHold(const CacheDirectory& cache, const File& model) {
  if (cache.model_file_bytes != model.size() || cache.blocks.empty()) return false;
  const auto matches = [&](size_t index) {
    const CachedBlock& block = cache.blocks[index];
    std::vector<std::byte> raw(block.coding.raw_bytes);
    model.Read(block.model_offset, raw);
    return SumOf(raw) == block.raw_checksum;
  };
  return matches(0) && matches(cache.blocks.size() / 2) && matches(cache.blocks.size() - 1);
}

ListedCache DescribeCache(const std::string& path) {
  ListedCache cache{path};
  try {
    const File file(path);
    cache.bytes = file.size();
    const CacheDirectory directory = CacheDirectory::Read(file);
    cache.model = directory.model_path;
    if (cache.model.empty() || IsOfOtherSystem(directory)) return cache;
    const PathStatus model = StatusOf(cache.model);
    // A model that is only out of reach may come back.
    cache.is_orphan = model.kind == PathStatus::Kind::kMissing;
    if (cache.is_orphan) cache.problem = "has lost its model";
    if (model.kind == PathStatus::Kind::kFile && model.size != directory.model_file_bytes)
      cache.problem = "is stale";
  } catch (const Error& error) {
    cache.problem = error.status() == PAGER_ERROR_BAD_FILE ? error.what() : "cannot be read";
  }
  return cache;
}

}  // namespace

std::optional<std::string> CacheFolder() {
  std::optional<std::string> caches = ReadVariable("XDG_CACHE_HOME");
  if (!caches || !IsAbsolute(*caches)) caches = UsualCacheFolder();
  return caches ? std::optional(JoinPath(*caches, "libpager")) : std::nullopt;
}

std::string KnownPath(const File& model) {
  return Exists(model.path()) ? RealPath(model.path()).value_or("") : "";
}

std::string CachePath(const File& model) {
  const std::string path = KnownPath(model);
  return JoinPath(RequiredCacheFolder(), Format("{}{:016x}{}", NameOfModel(path),
                                                SumOf(std::as_bytes(std::span(path))), kExtension));
}

std::optional<std::string> FindCache(const File& model) {
  const std::optional<std::string> folder = CacheFolder();
  if (!folder || !IsFolder(*folder)) return {};
  if (std::string own = CachePath(model); Exists(own)) return own;
  const auto holds_it = [&](const std::string& path) {
    try {
      const CacheDirectory cache = CacheDirectory::Read(File(path));
      return IsOfOtherSystem(cache) && SeemsToHold(cache, model);
    } catch (const Error&) {
      return false;
    }
  };
  try {
    const std::vector<std::string> named = CachesStartingWith(NameOfModel(KnownPath(model)));
    const auto found = std::ranges::find_if(named, holds_it);
    return found != named.end() ? std::optional(*found) : std::nullopt;
  } catch (const Error&) {
    return {};  // A folder that cannot be listed keeps no model from opening.
  }
}

std::vector<ListedCache> ListCaches() {
  std::vector<ListedCache> caches;
  for (const std::string& path : CachesStartingWith("")) caches.push_back(DescribeCache(path));
  return caches;
}

std::vector<ListedCache> PruneCaches() {
  std::vector<ListedCache> orphans = ListCaches();
  std::erase_if(orphans, [](const ListedCache& cache) { return !cache.is_orphan; });
  for (const ListedCache& orphan : orphans) RemoveFile(orphan.path);
  return orphans;
}

}  // namespace libpager
