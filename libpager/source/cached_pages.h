#pragma once

#include "libpager/pack/cache.h"
#include "libpager/source/origins.h"

namespace libpager {

// The blocks that a model's tensors have in packed caches.
class CachedTensors {
 public:
  // Reads the caches' directories, and throws if one cannot be used.
  explicit CachedTensors(const Manifest& model);

  // Each block's tiles, as a tensor of its cache, in their order of use.
  const Manifest& stored() const { return stored_; }
  const CachedBlock& Block(TensorId stored) const { return *blocks_[stored].second; }
  // Those of a tensor of the model, or none.
  const std::vector<TensorId>& StoredOf(TensorId tensor) const { return stored_of_[tensor]; }

  // Compares every block with the model's file, on all cores. Throws at a difference.
  void Verify() const;

 private:
  std::map<const File*, std::shared_ptr<const Cache>> caches_;
  std::vector<std::pair<const Cache*, const CachedBlock*>> blocks_;
  std::vector<std::vector<TensorId>> stored_of_;
  Manifest stored_;
};

// A vbar's pages in packed form: for each an index in pinned memory, and tiles in the caches.
class PackedPages {
 public:
  struct Packed {
    Bytes bytes = 0;  // 0 if the page is not in the caches, or hardly shrinks.
    std::span<std::byte> index;
    size_t tile_count = 0;
    std::vector<Segment> tiles;  // Of the stored tensors, with offsets from the end of the index.
  };

  PackedPages(const Manifest& model, const Layout& layout, std::unique_ptr<CachedTensors> tensors,
              HostPool& pool, std::shared_ptr<CacheClaim> claim);

  const Packed& operator[](PageId page) const { return pages_[page]; }
  // Adds what brings the page's packed form to `to`.
  void Describe(PageId page, Address to, Recipe& recipe) const;

  // The caches, and the first stored tensor of a tensor of the model.
  Origins& origins() { return origins_; }
  std::optional<TensorId> StoredOf(TensorId tensor) const;

 private:
  const std::unique_ptr<CachedTensors> tensors_;
  Origins origins_;
  std::vector<Packed> pages_;
  std::optional<PinnedBuffer> indexes_;
};

}  // namespace libpager
