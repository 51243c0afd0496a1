#include "pager/experts.h"

#include "libpager/api/handles.h"

using namespace libpager;

namespace {

ExpertCache::Routing RoutingOf(uint32_t layer, const void* ids, void* slots, size_t count,
                               uint32_t flags) {
  if ((flags & ~PAGER_EXPERTS_INT64) != 0)
    Fail(PAGER_ERROR_UNSUPPORTED, "unknown flags {:#x} for experts", flags);
  return {layer, reinterpret_cast<Address>(ids), reinterpret_cast<Address>(slots), count,
          flags == PAGER_EXPERTS_INT64 ? 8U : 4U};
}

void Pin(pager_experts* experts, uint32_t layer, const void* ids, void* slots, size_t count,
         void* stream, uint32_t flags, Lease& lease) {
  const ExpertCache::Routing routing = RoutingOf(layer, ids, slots, count, flags);
  if (stream == PAGER_NO_STREAM)
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "a pin of experts needs the stream that makes its ids");
  Usable(experts, "experts").cache.Pin(routing, Stream{reinterpret_cast<uintptr_t>(stream)}, lease);
}

}  // namespace

pager_status pager_experts_open(pager_vbar* vbar, const pager_experts_options* options,
                                pager_experts** experts) {
  return Guarded([&] {
    pager_experts*& result = Required(experts, "experts");
    result = new pager_experts(*Usable(vbar, "vbar").vbar, CopyIn(options, "options"));
  });
}

pager_status pager_experts_close(pager_experts* experts) {
  if (experts == nullptr || experts->inherited()) return PAGER_OK;
  return Guarded([&] {
    experts->cache.Close();
    delete experts;
  });
}

pager_status pager_experts_load(pager_experts* experts) {
  return Guarded([&] { Usable(experts, "experts").cache.Load(); });
}

pager_status pager_pin_experts(pager_experts* experts, uint32_t layer, const void* ids, void* slots,
                               size_t count, void* stream, uint32_t flags, pager_lease** lease) {
  return MakeLease(lease, [&](Lease& made) {
    if (slots == nullptr) Fail(PAGER_ERROR_INVALID_ARGUMENT, "`slots` is NULL");
    Pin(experts, layer, ids, slots, count, stream, flags, made);
  });
}

pager_status pager_pin_expert_stacks(pager_experts* experts, uint32_t layer, const void* ids,
                                     size_t count, void* stream, uint32_t flags,
                                     pager_lease** lease) {
  return MakeLease(
      lease, [&](Lease& made) { Pin(experts, layer, ids, nullptr, count, stream, flags, made); });
}

pager_status pager_experts_guess(pager_experts* experts, pager_lease* lease, uint32_t layer,
                                 const void* ids, size_t count, uint32_t flags) {
  return Guarded([&] {
    Usable(experts, "experts")
        .cache.Guess(RoutingOf(layer, ids, nullptr, count, flags), Usable(lease, "lease").lease);
  });
}

pager_status pager_lease_bank(const pager_lease* lease, uint32_t index, pager_bank* bank) {
  return Guarded([&] { CopyOut(BankOf(Usable(lease, "lease").lease, index), bank, "bank"); });
}

pager_status pager_experts_check(pager_experts* experts) {
  return Guarded([&] { Usable(experts, "experts").cache.Check(); });
}

pager_status pager_experts_get_stats(pager_experts* experts, pager_experts_stats* stats) {
  return Guarded([&] { CopyOut(Usable(experts, "experts").cache.Stats(), stats, "stats"); });
}
