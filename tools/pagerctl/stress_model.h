#pragma once

#include <atomic>
#include <shared_mutex>

#include "libpager/experts/expert_cache.h"
#include "tools/pagerctl/random.h"

namespace libpager {

// A generated model, and a ledger of what each part of it should read as. Its tensors have odd
// sizes and come from a file, from memory and from a callback.
class StressModel {
 public:
  // The unit that is read, written and checked.
  struct Slice {
    pager_range range;
    ChecksumWord original;
    ChecksumWord expected;  // Changed only under a write lease.
  };

  // Its experts' layers lie in the file, in memory, and under an edit that changes nothing.
  static constexpr uint32_t kLayers = 3;
  static constexpr uint32_t kExperts = 8;
  static constexpr uint32_t kRouted = 2;

  StressModel(unsigned number, Bytes bytes, Bytes largest_weight, uint64_t seed);

  ~StressModel();

  const Manifest& manifest() const { return *manifest_; }
  std::vector<Slice>& Slices(WeightId weight) { return slices_[weight]; }
  // Those that are not experts.
  WeightId weight_count() const { return static_cast<WeightId>(slices_.size()); }
  const Slice& Expert(uint32_t layer, uint32_t id) const { return experts_[layer * kExperts + id]; }
  // Null unless it is a mixture.
  ExpertCache* cache() { return cache_ ? &*cache_ : nullptr; }
  Vbar& vbar() { return *vbar_; }

  // These need `use` held exclusively. Closing forgets what was written.
  void Open(Pager& pager);
  void Close();

  std::shared_mutex use;
  std::atomic<unsigned> wanted_alone = 0;  // Keeps sharers away, who would starve the wait.

 private:
  void Add(Tensor tensor, const std::string& weight, std::span<const std::byte> bytes,
           Random& random);
  void AddExperts(const std::string& name, const std::shared_ptr<const File>& file, Bytes bytes,
                  Random& random);

  std::vector<std::vector<std::byte>> in_memory_;
  std::shared_ptr<Manifest> manifest_ = std::make_shared<Manifest>();
  std::vector<std::vector<Slice>> slices_;
  std::vector<Slice> experts_;
  Vbar::Ptr vbar_;
  std::optional<ExpertCache> cache_;
};

}  // namespace libpager
