#pragma once

#include "libpager/experts/range_fetcher.h"
#include "libpager/experts/stack_prefetcher.h"

namespace libpager {

// One vbar's cache of experts. Thread-safe. include/pager/experts.h states the contract of each
// call.
class ExpertCache {
 public:
  struct Routing {
    uint32_t layer;
    Address ids;
    Address slots;  // 0 for a stack.
    size_t count;
    unsigned id_bytes;
  };

  ExpertCache(Vbar& vbar, const pager_experts_options& options);
  // It may be destroyed only once this has succeeded.
  void Close();

  void Load();
  // Fills in `lease`, which must be new.
  void Pin(const Routing& routing, Stream stream, Lease& lease);
  // `routing` has no slots.
  void Guess(const Routing& routing, Lease& lease);
  void Check() const;
  pager_experts_stats Stats() const;
  const ExpertSources& sources() const { return sources_; }

 private:
  void RequireValid(const Routing& routing) const;
  uint32_t DistinctIn(const Routing& routing) const;
  bool AreSourcesCurrent() const;
  void UpdateSources();
  void PinBank(uint32_t distinct, Stream stream, Lease& lease);
  void JoinCapture(const Routing& routing, Stream stream, Lease& lease);
  ExpertJob JobFor(const Routing& routing) const;
  void Launch(ExpertJob& job, Stream stream);
  void LaunchGuess(const ExpertJob& job, Stream stream, Lease& lease);
  void ForgetTables();
  ExpertReport& report() const { return *reinterpret_cast<ExpertReport*>(report_.data()); }
  std::span<unsigned long long> reported_slots() const;

  Vbar& vbar_;
  Pager& pager_;
  AddressSpace& space_;
  const ExpertMap map_;
  const PinnedBuffer report_;
  const Address report_address_;

  Mutex pinning_;  // Taken before the pager's lock. It guards the rest.
  ExpertSources sources_{vbar_, map_};
  BankSizer bank_{vbar_, map_, sources_};
  RangeFetcher fetcher_{vbar_, map_};
  StackPrefetcher prefetcher_{vbar_, map_, sources_, bank_};
  std::optional<ExpertJob> pinned_;  // That of the latest pin, until a guess beside it.
  std::optional<Lane> guesses_;
  uint32_t most_distinct_ = map_.routed();  // That one pin has been able to need.
};

// Throws unless it is a lease of an expert cache.
pager_bank BankOf(const Lease& lease, uint32_t index);

}  // namespace libpager
