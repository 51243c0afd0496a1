#pragma once

#include "libpager/plan/layout.h"
#include "libpager/source/readers.h"
#include "libpager/source/windows.h"

namespace libpager {

// Host memory that a write lease has set aside for one segment, to hold what it writes.
struct Overlay {
  const Segment* segment;
  Address address;  // Of the segment on the device, for that lease.
  std::shared_ptr<PinnedBuffer> buffer;
};

// Where one model's pages come from: registered files, staged reads, pinned memory and overlays.
class Source {
 public:
  Source(const Manifest& manifest, const Layout& layout, Link& link, Readers& readers,
         Registrar& registrar, bool can_poison, bool can_scrub);

  FileWindows& windows() { return windows_; }
  Bytes staged_bytes() const { return staged_bytes_; }
  Bytes overlay_bytes() const { return overlay_bytes_; }
  bool MostlyStaged() const;
  const std::string& Label(PageId page) const;

  // The calls that change or read overlays of any weight: the caller holds the pager's lock.

  // Starts to fill `page`, in the vbar at `base`, behind `after`. Errors come with the transfer.
  // `stays` says that the page is not expected to be read again soon.
  TransferPtr Upload(PageId page, Address base, FenceSet after, Urgency urgency, bool stays);
  Lane::Queued Poison(PageId page, Address base, const FenceSet& after);
  // Zeroes what lies between the page's tensors, which may be left over from another model.
  Lane::Queued Scrub(PageId page, Address base);
  // Queues the copies into `overlays`, and on success makes them the source of their segments.
  Lane::Queued WriteBack(std::span<const Overlay> overlays, const FenceSet& after);
  // Whether the device will probably be able to read the tensor where it is, over the link.
  bool MayReadInPlace(TensorId id) const;
  // Adds the copies that fill `page`, lengthening one that stops within its first tensor. Returns
  // false if the CPU has to read a part of the page first.
  bool AddDirectCopies(PageId page, Address base, std::vector<Copy>& copies) const;
  bool HasOverlay(PageId page) const;
  // No queued work may use them.
  void DropOverlays();
  // Changes whenever some bytes come to have another source.
  uint64_t version() const { return version_; }

  // The calls for a weight that the caller has a lease on. They may be slow, so it holds no lock.

  void AwaitRegistration();
  std::optional<Address> AddressInPlace(TensorId tensor);
  Overlay ReserveOverlay(const Segment& segment, Address address);
  void Read(const Segment& segment, std::span<std::byte> out) const;

 private:
  // Adds the page's direct copies to `copies`, and returns what is left to read.
  std::vector<Piece> Divide(PageId page, Address base, std::vector<Copy>& copies) const;
  void AddConstant(std::vector<Copy>& copies, const PinnedBuffer& constant, Address to,
                   Bytes bytes) const;
  void AddPiece(std::vector<Piece>& pieces, const Segment& segment, Address to) const;
  std::vector<ReadJob> SplitAmongReaders(std::span<const Piece> pieces);

  const Manifest& manifest_;
  const Layout& layout_;
  Link& link_;
  Readers& readers_;
  Registrar& registrar_;
  std::vector<bool> in_pinned_memory_;  // Of each tensor.
  std::optional<PinnedBuffer> zeros_;
  std::optional<PinnedBuffer> poison_;
  std::vector<std::shared_ptr<PinnedBuffer>> overlays_;  // Of each segment.
  std::vector<bool> written_;                            // Of each tensor.
  Bytes overlay_bytes_ = 0;
  uint64_t version_ = 0;
  std::atomic<Bytes> staged_bytes_ = 0;
  FileWindows windows_;
};

}  // namespace libpager
