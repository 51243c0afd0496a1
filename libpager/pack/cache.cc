#include "libpager/pack/cache.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/os/process.h"
#include "libpager/pack/cache_folder.h"

namespace libpager {
namespace {

constexpr std::string_view kDamaged = "is damaged";
constexpr std::string_view kStale = "is stale, since the model has changed";

uint64_t SumOfPart(const File& file, Bytes offset, Bytes bytes) {
  constexpr Bytes kChunk = 256 * kKiB;  // It is summed while the core's cache has it.
  std::vector<std::byte> chunk(std::min(kChunk, bytes));
  uint64_t sum = 0;
  for (Bytes done = 0; done < bytes; done += kChunk) {
    chunk.resize(std::min(kChunk, bytes - done));
    file.Read(offset + done, chunk);
    sum += Checksum(chunk.data(), chunk.size(), done / sizeof sum);
  }
  return sum;
}

}  // namespace

std::shared_ptr<const Cache> Cache::Open(std::shared_ptr<const File> model) {
  if (!CacheFolder()) return nullptr;
  const std::filesystem::path path = CachePath(*model);
  if (std::error_code unreachable; !std::filesystem::exists(path, unreachable)) return nullptr;
  auto file = std::make_shared<const File>(path);

  static Mutex mutex;
  static auto& opened = *new std::vector<std::weak_ptr<const Cache>>;  // Threads may outlive main.
  const Lock lock(mutex);
  std::erase_if(opened, [](const auto& cache) { return cache.expired(); });
  for (const std::weak_ptr<const Cache>& other : opened) {
    std::shared_ptr<const Cache> cache = other.lock();
    if (cache != nullptr && cache->file_->HasContentsOf(*file) &&
        cache->model_->HasContentsOf(*model))
      return cache;
  }
  std::shared_ptr<const Cache> cache(new Cache(std::move(model), std::move(file)));
  opened.push_back(cache);
  return cache;
}

Cache::Cache(std::shared_ptr<const File> model, std::shared_ptr<const File> file)
    : model_(std::move(model)), file_(std::move(file)) {
  CacheDirectory directory;
  try {
    directory = CacheDirectory::Read(*file_);
  } catch (const Error& error) {
    if (error.status() != PAGER_ERROR_BAD_FILE) throw;
    Refuse(error.what());
  }
  if (directory.model_file_bytes != model_->size()) Refuse(kStale);
  blocks_ = std::move(directory.blocks);
  verified_ = std::vector<std::atomic<bool>>(blocks_.size());
}

void Cache::Refuse(std::string_view fault) const {
  Fail(PAGER_ERROR_BAD_FILE, "the packed cache {} of {} {}", Printable(file_->path()),
       Printable(model_->path()), fault);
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

void Cache::Verify(const CachedBlock& block) const {
  std::atomic<bool>& verified = verified_[&block - blocks_.data()];
  if (verified) return;
  if (SumOfPart(*model_, block.model_offset, block.coding.raw_bytes) != block.raw_checksum)
    Refuse(kStale);
  if (SumOfPart(*file_, block.cache_offset, block.coding.stored_bytes()) != block.stored_checksum) {
    Refuse(kDamaged);
  }
  verified = true;
}

}  // namespace libpager
