#include "libpager/paging/packing.h"

#include <absl/cleanup/cleanup.h>

#include "libpager/source/decoder_trial.h"

namespace libpager {
namespace {

constexpr const char* kNoRoom = "the budgets have no room for the packed cache";

// Verifying a cache reads all of it and of the model, which is not worth a mere chance.
bool CouldGainByPacking(Pager& pager, const AddressSpace& space) {
  if (AlwaysPacks(pager)) return true;
  const Bytes budget = pager.loans().RoundsAndBudget().second;
  const Lock lock(pager.lock());
  Bytes wanted = space.layout.bytes() + pager.table().bookkeeping_bytes();
  for (const AddressSpace* other : pager.scheduler().spaces()) {
    if (!other->unused && !other->unloaded) wanted += other->layout.bytes();
  }
  return wanted > budget;
}

unsigned CommonestWidth(const CachedTensors& tensors) {
  std::map<unsigned, Bytes> bytes;
  for (TensorId id = 0; id < tensors.stored().tensors().size(); ++id) {
    bytes[tensors.Block(id).coding.width] += tensors.Block(id).coding.raw_bytes;
  }
  return std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
}

// The size of a page that is typical of the bytes, up to where the rates no longer depend on it.
Bytes TrialBytes(const Layout& layout) {
  return std::min(layout.Size(layout.PageAt(layout.bytes() / 2)), 16 * kMiB);
}

// It takes only RAM that nothing else wants, and is the first to give it up.
std::shared_ptr<CacheClaim> ClaimRoomFor(Pager& pager, const Layout& layout,
                                         const Manifest& stored) {
  const Bytes needed = DecoderTrial::ScratchBytes(pager.device(), TrialBytes(layout));
  const Lock lock(pager.lock());
  if (pager.host_budget().claims().are_given_up() ||
      pager.budget().Minimum() + needed > pager.budget().limit()) {
    return nullptr;
  }
  return pager.host().ledger()->Claim(FileRanges(stored));
}

PackingRates TryDecoder(Pager& pager, const Layout& layout, unsigned width) {
  DecoderTrial trial(pager.link(), TrialBytes(layout));
  Frame& scratch =
      pager.loans().Lend(DecoderTrial::ScratchBytes(pager.device(), TrialBytes(layout)));
  const absl::Cleanup give_back = [&] {
    pager.loans().TakeBack(std::array{std::pair(&scratch, trial.work())});
  };
  const PackingRates rates = trial.Run(scratch.address, width);
  pager.log().Info(Format("the link moves {:.1f} GB/s, and the decoder of packed pages {:.1f}",
                          rates.link / 1e9, rates.decoder / 1e9));
  return rates;
}

// Returns false if the budgets have no room after all.
bool UseCaches(Pager& pager, AddressSpace& space, std::unique_ptr<PackedPages> pages,
               PackingRates rates) {
  Mappings unused;
  const Lock lock(pager.lock());
  if (pager.host_budget().claims().are_given_up()) return false;
  Budget& budget = pager.budget();
  space.source.packed().UseCaches(std::move(pages));
  const Bytes tables =
      Less(budget.BookkeepingOf(pager.scheduler().spaces()), pager.table().bookkeeping_bytes());
  if (budget.Minimum() + tables > budget.limit()) {
    unused = space.source.packed().GiveUpCaches();
    return false;
  }
  space.planner.StartPacking(pager.device(), {rates, AlwaysPacks(pager)});
  budget.UpdateBookkeeping();
  return true;
}

}  // namespace

bool AlwaysPacks(const Pager& pager) { return pager.options().packing == PackingUse::kAlways; }

bool MayPack(const Pager& pager, const AddressSpace& space) {
  const DeviceInfo& device = pager.device().info();
  return PackingOn(pager.options(), device.is_host, device.path) != PackingUse::kOff &&
         !space.manifest.HasRoutedWeights();
}

void OpenPackedCaches(Pager& pager, AddressSpace& space) try {
  if (!MayPack(pager, space) || !CouldGainByPacking(pager, space)) return;
  auto tensors = std::make_unique<CachedTensors>(space.manifest);
  if (tensors->stored().tensors().empty()) return;
  std::shared_ptr<CacheClaim> claim = ClaimRoomFor(pager, space.layout, tensors->stored());
  if (claim == nullptr) return pager.log().Info(kNoRoom);
  tensors->Verify();
  const PackingRates rates = TryDecoder(pager, space.layout, CommonestWidth(*tensors));
  if (rates.decoder < rates.link && !AlwaysPacks(pager)) return;
  auto pages = std::make_unique<PackedPages>(space.manifest, space.layout, std::move(tensors),
                                             pager.host(), std::move(claim));
  FileWindows& windows = pages->origins().windows();
  if (!UseCaches(pager, space, std::move(pages), rates)) return pager.log().Info(kNoRoom);
  pager.budget().Register(windows);
} catch (const Error& error) {
  if (error.status() == PAGER_ERROR_DEVICE_LOST || space.source.packed().uses_caches()) throw;
  const bool is_the_file = error.status() == PAGER_ERROR_BAD_FILE;
  pager.log().Warn(
      is_the_file ? Format("{}; it is ignored until `pagerctl pack` is run again", error.what())
                  : Format("the packed cache is ignored: {}", error.what()));
}

}  // namespace libpager
