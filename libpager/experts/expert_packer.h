#pragma once

#include "libpager/device/link.h"
#include "libpager/model/manifest.h"

namespace libpager {

// Reads parts of experts and packs them on this thread. The device checks each result.
class ExpertPacker {
 public:
  ExpertPacker(Link& link, Bytes largest);

  // A packed page of the range, or nothing if that would not be smaller or did not decode.
  std::vector<std::byte> Pack(const Tensor& tensor, const pager_range& range);

 private:
  bool Decodes(std::span<const std::byte> packed, size_t tiles, Bytes bytes);

  Link& link_;
  const PinnedBuffer raw_;
  const PinnedBuffer packed_;
  const OwnedStream stream_;
};

}  // namespace libpager
