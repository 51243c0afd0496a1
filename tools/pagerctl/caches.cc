#include "tools/pagerctl/caches.h"

#include <set>

#include "libpager/base/error.h"
#include "libpager/os/path.h"
#include "libpager/pack/cache_folder.h"
#include "tools/pagerctl/output.h"

namespace libpager {
namespace {

using Paths = std::set<std::string>;

// The caches that it is, that are of it or of files in it, or that a load of it would use.
Paths NamedBy(const std::string& name, std::span<const ListedCache> caches) {
  const std::optional<std::string> real = RealPath(name);
  Paths used;
  try {
    for (const auto& file : OpenModel(name).Files()) used.insert(FindCache(*file).value_or(""));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a cache, or a model that is gone.
  }
  Paths named;
  for (const ListedCache& cache : caches) {
    if (used.contains(cache.path) || name == BaseName(cache.path) ||
        (real && (RealPath(cache.path) == real || cache.model == real ||
                  cache.model.starts_with(JoinPath(*real, ""))))) {
      named.insert(cache.path);
    }
  }
  if (named.empty())
    Fail(PAGER_ERROR_NOT_FOUND, "{} is neither a cache nor a model that has one", Printable(name));
  return named;
}

OutputJson AsJson(std::span<const ListedCache> caches) {
  const auto text_or_null = [](const std::string& text) {
    return text.empty() ? OutputJson() : OutputJson(text);
  };
  OutputJson list = OutputJson::array();
  for (const ListedCache& cache : caches) {
    list.push_back({{"path", cache.path},
                    {"bytes", cache.bytes},
                    {"model", text_or_null(cache.model)},
                    {"problem", text_or_null(cache.problem)}});
  }
  return list;
}

void PrintCache(const char* label, const ListedCache& cache) {
  PrintRow(label, Format("{}, {}{}", Printable(cache.path), FormatSize(cache.bytes),
                         cache.problem.empty() ? "" : ", which " + cache.problem));
  if (!cache.model.empty()) PrintRow("", "of " + Printable(cache.model));
}

}  // namespace

void ManageCaches(const CacheOptions& options, bool as_json) {
  const std::vector<ListedCache> caches = ListCaches();
  Paths named;
  for (const std::string& name : options.remove) named.merge(NamedBy(name, caches));
  std::vector<ListedCache> kept;
  std::vector<ListedCache> removed;
  Bytes bytes = 0;
  for (const ListedCache& cache : caches) {
    const bool goes =
        options.clear || named.contains(cache.path) || (options.prune && cache.is_orphan);
    if (goes) RemoveFile(cache.path);
    if (!goes) bytes += cache.bytes;
    (goes ? removed : kept).push_back(cache);
  }
  if (as_json)
    return Print({{"caches", AsJson(kept)}, {"bytes", bytes}, {"removed", AsJson(removed)}});
  for (const ListedCache& cache : removed) PrintCache("removed", cache);
  for (const ListedCache& cache : kept) PrintCache("cache", cache);
  PrintRow("in all",
           Format("{} cache{}, {}", kept.size(), kept.size() == 1 ? "" : "s", FormatSize(bytes)));
}

}  // namespace libpager
