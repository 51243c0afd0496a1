#include "libpager/pack/cache_writer.h"

#include "libpager/base/error.h"
#include "libpager/os/new_file.h"
#include "libpager/os/parallel.h"
#include "libpager/os/path.h"
#include "libpager/pack/cache_folder.h"
#include "libpager/pack/cache_format.h"

namespace libpager {
namespace {

// A small block is kept even if it does not shrink, since a page is packed whole or not at all.
bool IsWorthKeeping(const BlockCoding& coding) {
  return coding.raw_bytes < kMiB || Shrinks({coding.raw_bytes, coding.stored_bytes()});
}

class CacheWriter {
 public:
  CacheWriter(const File& model, const std::string& path, Packing& packing,
              std::function<void(Bytes)> advance)
      : model_(model),
        packing_(packing),
        advance_(std::move(advance)),
        file_(path, NewFile::Readers::kOwner) {}

  void Write(std::vector<const Tensor*> tensors) {
    CutIntoBlocks(std::move(tensors));
    turns_.resize(parts_.size() + 1);
    turns_.front().set_value();
    ParallelFor(parts_.size(), [this](size_t index) { WriteBlock(index); });
    model_.CheckUnchanged();

    const std::vector<std::byte> tail = directory_.Tail();
    const bool saves = kept_bytes_ > 0 && Shrinks({kept_bytes_, end_ + tail.size()});
    for (const auto& [dtype, size] : by_dtype_) {
      packing_.by_dtype[dtype].raw += size.raw;
      packing_.by_dtype[dtype].packed += saves ? size.packed : size.raw;
    }
    if (!saves) return RemoveFile(file_.path());
    const CacheHeader header = directory_.Header();
    file_.Write(end_, tail);
    file_.Write(0, std::as_bytes(std::span(&header, 1)));
    file_.Publish();
    packing_.files.push_back(file_.path());
    packing_.file_bytes += end_ + tail.size();
  }

 private:
  struct Part {
    const Tensor* tensor;
    Bytes offset;  // In the model's file.
    Bytes bytes;
  };

  void CutIntoBlocks(std::vector<const Tensor*> tensors) {
    std::ranges::sort(tensors, {}, [](const Tensor* tensor) { return OffsetOf(*tensor); });
    Bytes done = 0;  // Tensors may share bytes.
    for (const Tensor* tensor : tensors) {
      const Bytes end = OffsetOf(*tensor) + tensor->bytes;
      for (done = std::max(done, OffsetOf(*tensor)); done < end; done += parts_.back().bytes) {
        parts_.push_back({tensor, done, std::min(kBlockBytes, end - done)});
      }
    }
  }

  // Blocks take their places in order, so that a page's tiles lie in one piece.
  void WriteBlock(size_t index) {
    std::vector<std::byte> raw;
    std::vector<std::byte> stored;
    const Part& part = parts_[index];
    CachedBlock block{.model_offset = part.offset};
    try {
      raw.resize(part.bytes);
      model_.Read(part.offset, raw);
      block.coding = PackBlock(raw, CodedWidth(part.tensor->dtype), stored);
      block.raw_checksum = SumOf(raw);
      block.stored_checksum = SumOf(stored);
      turns_[index].get_future().get();
      Place(part, block);
    } catch (...) {
      turns_[index + 1].set_exception(std::current_exception());
      throw;
    }
    turns_[index + 1].set_value();
    if (IsWorthKeeping(block.coding)) file_.Write(block.cache_offset, stored);
  }

  void Place(const Part& part, CachedBlock& block) {
    const bool kept = IsWorthKeeping(block.coding);
    PackedSize& size = by_dtype_[part.tensor->dtype];
    size.raw += part.bytes;
    size.packed +=
        kept ? std::min(part.bytes, block.coding.stored_bytes() + sizeof block) : part.bytes;
    advance_(part.bytes);
    if (!kept) return;
    block.cache_offset = std::exchange(end_, end_ + block.coding.stored_bytes());
    kept_bytes_ += part.bytes;
    directory_.blocks.push_back(block);
  }

  const File& model_;
  Packing& packing_;
  const std::function<void(Bytes)> advance_;
  NewFile file_;
  std::vector<Part> parts_;
  std::vector<std::promise<void>> turns_;
  CacheDirectory directory_{model_.size(), KnownPath(model_)};
  std::map<std::string, PackedSize> by_dtype_;
  Bytes kept_bytes_ = 0;  // Raw.
  Bytes end_ = sizeof(CacheHeader);
};

}  // namespace

Packing WriteCaches(const Manifest& manifest, const std::function<void(Bytes)>& progress) {
  std::map<std::string, std::vector<const Tensor*>> by_cache;
  std::map<const File*, std::string> paths;
  for (const Tensor& tensor : manifest.tensors()) {
    const auto* extent = std::get_if<FileExtent>(&tensor.origin);
    if (extent == nullptr || tensor.bytes == 0) continue;
    std::string& path = paths[extent->file.get()];
    if (path.empty()) path = CachePath(*extent->file);
    by_cache[path].push_back(&tensor);
  }
  Packing packing;
  Bytes done = 0;
  const auto advance = [&](Bytes bytes) {
    done += bytes;
    if (progress) progress(done);
  };
  for (const auto& [path, tensors] : by_cache) {
    MakeFolders(FolderOf(path));
    CacheWriter(FileOf(*tensors.front()), path, packing, advance).Write(tensors);
  }
  return packing;
}

}  // namespace libpager
