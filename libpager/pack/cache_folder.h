// The user's caches, taken together.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "libpager/os/file.h"

namespace libpager {

// Ours among the user's caches, which need not exist. Nothing if the user has no home.
std::optional<std::string> CacheFolder();

// The path by which a model's file is known to its cache.
std::string KnownPath(const File& model);

// Where the cache of a model's file is written. Throws if the user has no folder for caches.
std::string CachePath(const File& model);

// That, if it is there. Or else a cache of the same bytes that the other system wrote.
std::optional<std::string> FindCache(const File& model);

struct ListedCache {
  std::string path;
  Bytes bytes = 0;
  std::string model;    // Empty if it does not say.
  std::string problem;  // Completes "it ...". Empty if its directory shows none.
  bool is_orphan = false;
};

std::vector<ListedCache> ListCaches();

// Removes those whose models are gone, and returns them.
std::vector<ListedCache> PruneCaches();

}  // namespace libpager
