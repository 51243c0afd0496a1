#pragma once

#include <algorithm>

#include "libpager/model/manifest.h"
#include "libpager/paging/bank.h"
#include "pager/experts.h"

namespace libpager {

// Where a mixture's experts lie in its tensors, and how banks for them are laid out.
class ExpertMap {
 public:
  // Throws if the options make no sense for this model.
  ExpertMap(const Manifest& manifest, const pager_experts_options& options);

  uint32_t layers() const { return layers_; }
  uint32_t experts() const { return experts_; }
  uint32_t parts() const { return bank_of_.size(); }
  uint32_t routed() const { return routed_; }
  uint32_t BankOf(uint32_t part) const { return bank_of_[part]; }
  Bytes StrideOf(uint32_t part) const { return strides_[BankOf(part)]; }
  Bytes OffsetInSlot(uint32_t layer, uint32_t part) const;
  Bytes largest_part() const { return std::ranges::max(ranges_, {}, &pager_range::bytes).bytes; }
  // By expert, then part.
  std::span<const pager_range> RangesOf(uint32_t layer) const {
    const size_t count = size_t{experts_} * parts();
    return std::span(ranges_).subspan(layer * count, count);
  }

  // Of each weight, whether it holds any.
  std::vector<bool> Weights(const Manifest& manifest) const;

  // The tables come first, and then the banks.
  BankLayout LayOut(uint32_t slots) const;
  // The most slots whose layout takes no more than that.
  uint32_t SlotsIn(Bytes bytes, uint32_t most) const;

 private:
  void Check(const Manifest& manifest, uint32_t layer) const;

  uint32_t layers_;
  uint32_t experts_;
  uint32_t routed_;
  std::vector<pager_range> ranges_;
  std::vector<uint32_t> bank_of_;  // Each part.
  std::vector<Bytes> strides_;
};

}  // namespace libpager
