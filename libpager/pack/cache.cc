#include "libpager/pack/cache.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/pack/cache_folder.h"

namespace libpager {

std::optional<Cache> Cache::Open(const std::shared_ptr<const File>& model) {
  const std::optional<std::string> path = FindCache(*model);
  if (!path) return {};
  auto file = std::make_shared<const File>(*path);
  try {
    CacheDirectory directory = CacheDirectory::Read(*file);
    if (directory.model_file_bytes != model->size())
      Fail(PAGER_ERROR_BAD_FILE, "is stale, since the model has changed");
    return Cache(std::move(file), std::move(directory.blocks));
  } catch (const Error& error) {
    if (error.status() != PAGER_ERROR_BAD_FILE) throw;
    Fail(PAGER_ERROR_BAD_FILE, "the packed cache {} of {} {}", Printable(*path),
         Printable(model->path()), error.what());
  }
}

std::span<const CachedBlock> Cache::Covering(Bytes offset, Bytes bytes) const {
  const auto first = std::ranges::upper_bound(blocks_, offset, {}, &CachedBlock::model_end);
  auto last = first;
  for (Bytes covered = offset; covered < offset + bytes; ++last) {
    if (last == blocks_.end() || last->model_offset > covered) return {};
    covered = last->model_end();
  }
  return {first, last};
}

bool HasPackedCache(const Manifest& model) try {
  const auto is_cached = [](const auto& file) { return Cache::Open(file).has_value(); };
  return std::ranges::count_if(model.Files(), is_cached) > 0;
} catch (const Error&) {
  return false;
}

}  // namespace libpager
