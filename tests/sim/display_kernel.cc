// The calls of Windows' display kernel. They are not the driver's, so they are never counted or
// made to fail, and they outlast a lost device.
#include "tests/sim/state.h"

namespace libpager::sim {
namespace {

constexpr wddm::Status kInvalidParameter = static_cast<wddm::Status>(0xc000000d);

// An adapter's handle is the low half of its LUID.
template <typename Body>
wddm::Status WithAdapter(wddm::AdapterHandle adapter, Body body) {
  const LockedDriver driver;
  for (int device = 0; device < driver->config.devices && driver->config.has_adapter; ++device) {
    if (driver->LuidOf(device).low != adapter) continue;
    body(*driver, device);
    return 0;
  }
  return kInvalidParameter;
}

}  // namespace

wddm::Status D3DKMTOpenAdapterFromLuid(wddm::OpenRequest* request) {
  return WithAdapter(request->luid.low, [&](Driver& driver, int /*device*/) {
    request->adapter = request->luid.low;
    ++driver.open_adapters;
  });
}

wddm::Status D3DKMTCloseAdapter(wddm::AdapterHandle* adapter) {
  return WithAdapter(*adapter, [](Driver& driver, int /*device*/) { --driver.open_adapters; });
}

wddm::Status D3DKMTQueryVideoMemoryInfo(wddm::MemoryQuery* query) {
  return WithAdapter(query->adapter, [&](const Driver& driver, int device) {
    const bool is_local = query->segment == wddm::Segment::kLocal;
    query->budget = is_local ? driver.VideoBudget(device) : driver.pinnable_bytes;
    query->usage = is_local ? driver.usage[device].used : driver.pinned_bytes;
  });
}

wddm::Status D3DKMTQueryAdapterInfo(wddm::InfoQuery* query) {
  if (query->kind == wddm::kSegmentSizesInfo && query->answer_bytes == sizeof(wddm::SegmentSizes)) {
    return WithAdapter(query->adapter, [&](const Driver& driver, int device) {
      const uint64_t total = driver.TotalBytes(device);
      const uint64_t shared = total / 100 * driver.config.percent_from_ram;
      *static_cast<wddm::SegmentSizes*>(query->answer) = {total - shared, 0, shared};
    });
  }
  // It batches because it does not schedule in hardware.
  if (query->kind != wddm::kSchedulingInfo || query->answer_bytes != sizeof(uint32_t))
    return kInvalidParameter;
  return WithAdapter(query->adapter,
                     [&](Driver&, int /*device*/) { *static_cast<uint32_t*>(query->answer) = 0; });
}

}  // namespace libpager::sim
