// What a libpager in the same process gets from the shim.
#include "libpager/os/preload_services.h"
#include "libpager/preload/hook.h"
#include "libpager/preload/membership.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {
namespace {

// False if anything fails.
template <typename Use>
bool OnCard(const char* vendor, int device, const Use& use) noexcept {
  try {
    Shim* shim = Shim::Start();
    if (shim == nullptr) return false;
    Runtime* runtime =
        shim->RuntimeOf(std::string_view(vendor) == "hip" ? Vendor::kHip : Vendor::kCuda);
    if (runtime == nullptr) return false;
    const Discreet discreet(*runtime);
    Card& card = shim->CardOf(*runtime, device);
    // A pager's calls pass no hook, so its release could end the side stream's context unseen.
    if (!card.keeps_primary && runtime->KeepPrimary(device)) card.keeps_primary = true;
    return use(*shim, card);
  } catch (...) {
    return false;
  }
}

// The shim loads its own copy of a driver's calls this way too, which vouches for nothing.
void* Find(void* library, const char* symbol) {
  if (!IsInsideHook()) saw_initialization = true;
  return RealDlsym()(library, symbol);
}

bool Charge(const char* vendor, int device, uint64_t bytes) {
  return OnCard(vendor, device, [&](Shim& shim, Card& card) {
    // A pager takes more than there is room for only if it cannot run without.
    WithGrant(card, bytes, /*could_spill=*/false, [&] {
      const Lock lock(shim.mutex);
      Require(card.Charge(bytes) ? kSuccess : kOutOfMemory);
      card.pager_bytes += bytes;
    });
    return true;
  });
}

void Refund(const char* vendor, int device, uint64_t bytes) {
  OnCard(vendor, device, [&](Shim&, Card& card) {
    card.pager_bytes -= bytes;
    card.grant().Refund(bytes);
    return true;
  });
}

void Limit(const char* vendor, int device, PreloadServices::Memory* memory) {
  OnCard(vendor, device, [&](Shim& shim, Card& card) {
    const Lock lock(shim.mutex);
    card.placement().CountOverhead();
    // What has spilled has the first claim to any room, so that weights give way to it too.
    const Bytes claimed = card.grant().awaited + card.placement().spilled_bytes();
    const int64_t room = std::min(card.placement().Room(), static_cast<int64_t>(memory->free)) -
                         static_cast<int64_t>(claimed);
    *memory = {.total = card.placement().capacity(),
               .free = static_cast<Bytes>(std::max<int64_t>(room, 0)),
               .owed = static_cast<Bytes>(std::max<int64_t>(-room, 0))};
    return true;
  });
}

void Attach(void* pager, void (*give_way)(void*)) {
  if (Shim* shim = Shim::Start()) shim->AttachPager(pager, give_way);
}

void Detach(void* pager) {
  if (Shim* shim = Shim::IfStarted()) shim->DetachPager(pager);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const PreloadServices pager_preload_services_1{
    Find, Charge, Refund, Limit, Attach, Detach};

}  // namespace libpager::preload
