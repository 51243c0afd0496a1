#pragma once

#include "libpager/experts/expert_map.h"
#include "libpager/experts/expert_packer.h"
#include "libpager/host/pinned_copy.h"
#include "libpager/paging/vbar.h"

namespace libpager {

// Where the device reads each layer's experts: in registered files, or in pinned copies, packed
// where that makes them smaller. Both hold the origins' bytes, never edits. One thread at a time
// may call it, but for its statistics.
class ExpertSources {
 public:
  ExpertSources(Vbar& vbar, const ExpertMap& map);
  ~ExpertSources() { is_closing_ = true; }

  // Under the pager's lock: whether Update is not needed.
  bool is_current() const { return version_ == vbar_.space().source.version(); }
  // Without that lock. The first time, it waits until all that can be is locked in RAM.
  void Update();
  // Gives the layers that are read in their files packed copies, in the background.
  void StartPacking();
  void AwaitPacking() const {
    if (packing_.valid()) packing_.wait();
  }

  bool IsReadable(uint32_t layer) const { return layers_[layer].is_readable; }
  uint32_t readable_layers() const { return readable_layers_; }
  uint32_t readable_experts() const { return readable_layers_ * map_.experts(); }
  uint32_t packed_layers() const { return packed_layers_; }
  Bytes copy_bytes() const { return copy_bytes_; }
  // Of the layer's entries in the table of sources.
  Address TableOf(uint32_t layer) const;
  // A copy of one of its ranges for a stream to make. Nothing if a kernel would bring it packed.
  std::optional<Copy> RawCopyOf(uint32_t layer, size_t range, Address to) const;

 private:
  enum class Place { kUnknown, kFile, kCopy, kNowhere };

  struct Layer {
    Place place = Place::kUnknown;
    bool is_readable = false;
    std::unique_ptr<PinnedCopy> copy;
    std::vector<Copy> raw;  // Of each range that lies raw in its place.
  };

  using Forms = std::vector<std::vector<std::byte>>;  // Of each range. Empty unless it is packed.

  // One for each thread, made when needed. Freeing one waits for the device, so they last.
  using Packers = std::vector<std::optional<ExpertPacker>>;

  bool HasKernels();
  void Locate(uint32_t layer, Packers& packers);
  bool FindInFiles(uint32_t layer);
  bool MakeCopy(uint32_t layer, Packers& packers);
  bool MayPack() const;
  Forms Pack(uint32_t layer, Packers& packers);
  bool Store(uint32_t layer, const Forms& forms, bool stores_raw);
  std::unique_ptr<PinnedCopy> TakeRam(Bytes bytes);
  std::unique_ptr<PinnedCopy> TakePageCacheOf(uint32_t layer, Bytes bytes);
  std::atomic_ref<Address> EntryOf(uint32_t layer, size_t range) const;
  void Point(uint32_t layer, size_t range, Address address);

  Vbar& vbar_;
  Pager& pager_;
  const ExpertMap& map_;
  const PinnedBuffer table_;
  const Address table_address_;
  std::vector<Layer> layers_;
  std::optional<uint64_t> version_;
  std::optional<bool> has_kernels_;
  bool is_out_of_ram_ = false;
  std::atomic<uint32_t> readable_layers_ = 0;
  std::atomic<uint32_t> packed_layers_ = 0;
  std::atomic<Bytes> copy_bytes_ = 0;
  std::atomic<bool> is_closing_ = false;
  std::future<void> packing_;  // Last, to end first.
};

}  // namespace libpager
