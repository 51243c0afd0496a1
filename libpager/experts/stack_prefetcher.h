#pragma once

#include "libpager/experts/bank_sizer.h"

namespace libpager {

// In a long prompt, two stacks take turns: a stream copies the next layer into one while the other
// is used. A kernel could not do that, since the engine's own need the whole device.
class StackPrefetcher {
 public:
  StackPrefetcher(Vbar& vbar, const ExpertMap& map, const ExpertSources& sources,
                  const BankSizer& bank)
      : vbar_(vbar), map_(map), sources_(sources), bank_(bank) {}

  // Both run under the job's lease. The first gives it what was copied ahead, and
  // returns whether the second is to be called behind its kernels. `slots` are the report's hints.
  bool Prepare(ExpertJob& job);
  void CopyNextLayer(const ExpertJob& job, std::span<unsigned long long> slots, Stream stream);

 private:
  struct Ahead {
    std::weak_ptr<const GraphFootprint> bank;
    uint64_t version;  // Any other means that the stack may have been overwritten.
    uint32_t layer;
    uint32_t stack_slot;
    std::array<unsigned, kMostExperts / 32> experts{};
  };

  bool AddExpert(const Ahead& ahead, uint32_t expert, std::vector<Recipe>& by_bank) const;

  Vbar& vbar_;
  const ExpertMap& map_;
  const ExpertSources& sources_;
  const BankSizer& bank_;
  std::optional<Ahead> ahead_;
};

}  // namespace libpager
