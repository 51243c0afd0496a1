#pragma once

#include "libpager/device/link.h"
#include "libpager/plan/packing_choice.h"

namespace libpager {

// Tests the device's decoder on every kind of tile, and times it and the link.
class DecoderTrial {
 public:
  DecoderTrial(Link& link, Bytes page_bytes);

  static Bytes ScratchBytes(const Device& device, Bytes page_bytes);
  // The decoder's rate is for elements of `width`. Throws PAGER_ERROR_DEVICE if it does not work.
  PackingRates Run(Address scratch, unsigned width);
  // What may still use the scratch memory, if Run throws.
  const FenceSet& work() const { return work_; }

 private:
  CodecJob Load(std::span<const unsigned> widths, bool ragged);
  void Check(const CodecJob& job);
  void Note(const Lane::Queued& queued);
  void Finish(const Lane::Queued& queued);
  double Rate(const std::function<Lane::Queued()>& queue);

  Link& link_;
  const Bytes bytes_;  // Of the page that it decodes.
  const PinnedBuffer buffer_;
  Address scratch_ = 0;
  std::vector<std::byte> expected_;
  FenceSet work_;
};

}  // namespace libpager
