#pragma once

#include "libpager/source/source.h"

namespace libpager {

// Host memory that a write lease has set aside for one segment, to hold what it writes.
struct Overlay {
  const Segment* segment;
  Address address;  // Of the segment on the device, for that lease.
  std::shared_ptr<HostBuffer> buffer;
};

// An overlay on its way to the disk.
struct Spill {
  const Segment* segment;
  std::shared_ptr<HostBuffer> buffer;
  FencePtr written;  // Its write-back.
  std::shared_ptr<const DirectFile> file;
  Bytes offset;

  // Waits for the write-back, and for the disk.
  void Write(Link& link, const std::string& label) const;
};

// What write leases have written to one model: in RAM, or spilled to a file that has no name. The
// pager's lock guards it, except that a lease may read what it has of its own weights.
class Overlays final : public Source {
 public:
  Overlays(const Source& below, const Manifest& manifest, const Layout& layout, HostPool& pool)
      : below_(below),
        layout_(layout),
        pool_(pool),
        edits_(layout.segments().size()),
        written_(manifest.tensors().size()) {}

  void Describe(const Request& request, Recipe& recipe) const override;

  Bytes bytes_in_ram() const { return bytes_in_ram_; }
  Bytes spilled_bytes() const { return spilled_bytes_; }
  bool Touches(TensorId tensor) const { return written_[tensor] != 0; }
  // The parts of the tensor that have not been written, and so still come from its source.
  std::vector<const Segment*> UnwrittenOf(TensorId tensor) const;
  bool IsWritten(const Segment& segment) const {
    return Of(segment).buffer != nullptr || Of(segment).spilled;
  }
  bool TouchesPage(PageId page) const;
  // Those of the tensors' segments that have been written.
  std::vector<const Segment*> SegmentsOf(std::span<const TensorId> tensors) const;

  // Null unless the segment's latest bytes are there.
  const std::shared_ptr<HostBuffer>& InRam(const Segment& segment) const {
    return Of(segment).buffer;
  }

  void Adopt(const Overlay& overlay, const FencePtr& written);
  bool HasLanded(const Segment& segment) const;
  void AwaitLanding(const Segment& segment) const;

  // Between these two, the overlay must not be written again.
  Spill BeginSpill(const Segment& segment);
  // Returns false if it has been dropped since.
  bool FinishSpill(const Spill& spill);

  // No read of what goes may be in progress. Drop takes all that SegmentsOf gave.
  void Drop(std::span<const Segment* const> segments);
  void Clear();

 private:
  struct Edit {
    std::shared_ptr<HostBuffer> buffer;
    FencePtr written;
    std::unique_ptr<Origin> slot;  // Its place in the file, from its first spill on.
    bool spilled = false;
  };

  const Edit& Of(const Segment& segment) const { return edits_[layout_.Index(segment)]; }
  Edit& Of(const Segment& segment) { return edits_[layout_.Index(segment)]; }

  const Source& below_;
  const Layout& layout_;
  HostPool& pool_;
  std::vector<Edit> edits_;       // Of each segment.
  std::vector<uint8_t> written_;  // Of each tensor. Not bits, since leases read their own.
  std::shared_ptr<const DirectFile> file_;
  Bytes file_bytes_ = 0;
  Bytes bytes_in_ram_ = 0;
  Bytes spilled_bytes_ = 0;
};

}  // namespace libpager
