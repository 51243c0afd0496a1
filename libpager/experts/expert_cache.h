#pragma once

#include "libpager/experts/expert_sources.h"
#include "libpager/experts/range_fetcher.h"

namespace libpager {

// One vbar's cache of experts. Thread-safe. include/pager/experts.h states the contract of each
// call.
class ExpertCache {
 public:
  struct Routing {
    uint32_t layer;
    Address ids;
    Address slots;
    size_t count;
    unsigned id_bytes;
  };

  ExpertCache(Vbar& vbar, const pager_experts_options& options);
  // It may be destroyed only once this has succeeded.
  void Close();

  // Fills in `lease`, which must be new.
  void Pin(const Routing& routing, Stream stream, Lease& lease);
  void Check() const;
  pager_experts_stats Stats() const;
  const ExpertSources& sources() const { return sources_; }

 private:
  // Slot 0 is zeros. Then come those of a layer that the host fetches, and then the cache's own.
  struct Slots {
    uint32_t passing = 0;
    uint32_t cached = 0;

    uint32_t all() const { return 1 + passing + cached; }
    bool operator==(const Slots&) const = default;
  };

  void RequireValid(const Routing& routing) const;
  void PinBank(uint32_t distinct, Stream stream, Lease& lease);
  void JoinCapture(const Routing& routing, Stream stream, Lease& lease);
  Slots LeastSlots() const;
  Bytes BytesFor(Slots slots) const;
  Bytes SlackFor(Slots slots) const;
  void Claim(Slots least);
  bool FitBank(size_t uses);
  Slots SlotsToHave() const;
  void ReplaceBank(Slots slots);
  ExpertJob JobFor(const Routing& routing) const;
  void Launch(const ExpertJob& job, Stream stream);
  ExpertReport& report() const { return *reinterpret_cast<ExpertReport*>(report_.data()); }

  Vbar& vbar_;
  Pager& pager_;
  AddressSpace& space_;
  const ExpertMap map_;
  const Bytes dense_bytes_;
  const Bytes unit_;  // Of a bank's size.
  const std::shared_ptr<const Constant> zeros_;
  const PinnedBuffer report_;
  const Address report_address_;

  Mutex pinning_;  // Taken before the pager's lock. It guards the rest.
  ExpertSources sources_{vbar_, map_};
  RangeFetcher fetcher_{vbar_, map_};
  uint32_t most_distinct_ = map_.routed();  // That one pin has been able to need.
  Slots claimed_;
  Slots slots_;  // Changed under the pager's lock too.
  std::shared_ptr<const GraphFootprint> footprint_;
};

// Throws unless it is a lease of an expert cache.
pager_bank BankOf(const Lease& lease, uint32_t part);

}  // namespace libpager
