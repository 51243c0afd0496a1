#include "libpager/pack/cache_folder.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/os/process.h"
#include "libpager/pack/cache_format.h"

namespace libpager {
namespace {

std::filesystem::path RequiredCacheFolder() {
  const std::optional<std::filesystem::path> folder = CacheFolder();
  if (!folder)
    Fail(PAGER_ERROR_NOT_FOUND, "there is no folder for caches: set XDG_CACHE_HOME or HOME");
  return *folder;
}

ListedCache DescribeCache(const std::filesystem::path& path) {
  ListedCache cache{path};
  try {
    const File file(path);
    cache.bytes = file.size();
    const CacheDirectory directory = CacheDirectory::Read(file);
    cache.model = directory.model_path;
    if (cache.model.empty()) return cache;
    std::error_code error;
    const Bytes model_bytes = std::filesystem::file_size(cache.model, error);
    // A model that is only out of reach may come back.
    cache.is_orphan =
        error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory;
    if (cache.is_orphan) cache.problem = "has lost its model";
    if (!error && model_bytes != directory.model_file_bytes) cache.problem = "is stale";
  } catch (const Error& error) {
    cache.problem = error.status() == PAGER_ERROR_BAD_FILE ? error.what() : "cannot be read";
  }
  return cache;
}

}  // namespace

std::filesystem::path RealPath(const File& model) {
  std::error_code gone;
  return std::filesystem::canonical(model.path(), gone);
}

std::filesystem::path CachePath(const File& model) {
  constexpr size_t kLongestName = 100;
  const std::filesystem::path path = RealPath(model);
  return RequiredCacheFolder() / Format("{}-{:016x}.pack",
                                        path.filename().string().substr(0, kLongestName),
                                        SumOf(std::as_bytes(std::span(path.native()))));
}

std::vector<ListedCache> ListCaches() {
  const std::filesystem::path folder = RequiredCacheFolder();
  std::vector<ListedCache> caches;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".pack" && entry.is_regular_file())
      caches.push_back(DescribeCache(entry.path()));
  }
  if (error && error != std::errc::no_such_file_or_directory)
    Fail(PAGER_ERROR_IO, "cannot list {}: {}", Printable(folder.native()), error.message());
  std::ranges::sort(caches, {}, &ListedCache::path);
  return caches;
}

void RemoveCache(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::remove(path, error);
  if (error)
    Fail(PAGER_ERROR_IO, "cannot remove {}: {}", Printable(path.native()), error.message());
}

std::vector<ListedCache> PruneCaches() {
  std::vector<ListedCache> orphans = ListCaches();
  std::erase_if(orphans, [](const ListedCache& cache) { return !cache.is_orphan; });
  for (const ListedCache& orphan : orphans) RemoveCache(orphan.path);
  return orphans;
}

}  // namespace libpager
