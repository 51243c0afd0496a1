#pragma once

#include "libpager/device/link.h"
#include "libpager/device/pack.h"
#include "libpager/device/timers.h"
#include "libpager/pack/page_index.h"
#include "libpager/plan/layout.h"

namespace libpager {

// Packs one model's pages where they lie on the device, on a stream of its own, and needs no memory
// there but each packed page's. A page is counted, then gets its codes, and can then be packed any
// number of times. One such call for a page must have ended on the device before the next.
class DeviceEncoder {
 public:
  struct Shape {
    Bytes bytes = 0;  // The most that the packed page takes. 0 if it would hardly shrink.
    size_t tiles = 0;
  };

  static bool CanEncode(const Layout& layout, PageId page);

  // Loads the device code, which may wait for the device.
  DeviceEncoder(Link& link, const Manifest& manifest, const Layout& layout);

  Lane::Queued Count(PageId page, Address address, const FenceSet& after);
  // Thread-safe, and slow.
  Shape MakeCodes(PageId page) const;
  // Also decodes the result, and compares that with the page.
  Lane::Queued Encode(PageId page, const CodecJob& job, const FenceSet& after);
  bool IsVerified(PageId page, size_t tiles) const;

  // The best of the first few checks that have ended, in bytes a second. 0 before the first.
  double DecoderRate();

 private:
  // A block of a tensor, or zeros.
  struct Piece {
    TensorId tensor;
    Bytes offset;  // In the page.
    Bytes bytes;
    unsigned width;  // 0 for zeros.
  };

  std::vector<Piece> PiecesOf(PageId page) const;
  std::vector<CountedRun> RunsOf(PageId page) const;
  Bytes IndexBytes(PageId page) const;
  std::vector<Bytes> LayOutNotes() const;
  // Each page's has the tally of its latest encoding, and then its counts or its index.
  std::byte* Notes(PageId page) const { return notes_.data() + starts_[page]; }

  Device& device_;
  const Manifest& manifest_;
  const Layout& layout_;
  const std::vector<Bytes> starts_;
  const PinnedBuffer notes_;
  const Address notes_on_device_;
  Lane lane_;
  Timers timers_{device_};
  std::vector<Bytes> timed_;  // The pages' sizes. Each has two timers.
  size_t read_timings_ = 0;
  double decoder_rate_ = 0;
};

}  // namespace libpager
