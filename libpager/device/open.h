#pragma once

#include <array>

#include "libpager/device/device.h"
#include "libpager/device/driver.h"

namespace libpager {

struct Backend {
  const char* name;
  std::unique_ptr<gpu::Driver> (*load)();
  bool (*is_loaded)();
};

inline constexpr std::array kGpuBackends{Backend{"cuda", gpu::LoadCuda, gpu::HasCuda},
                                         Backend{"hip", gpu::LoadHip, gpu::HasHip}};

// Whether it is "cuda", "cuda:N", "hip", "hip:N" or a GPU's UUID. The others are "auto" and "host".
bool NamesGpu(std::string_view name);
// What the self-test finds on nearly every GPU that could have that name.
MemoryPath UsualPathOf(std::string_view name);

// Whether this machine's first GPU runs under WDDM. It takes no memory there.
bool UsesWddm();

// Such as "hip:2": that GPU of the vendor that "auto" would choose.
std::string NameOfGpu(int ordinal);

// "host", or the UUID of the GPU with that name. It takes no memory there.
std::string IdentifyDevice(const std::string& name);

// Opens options.device, and tests it. Throws PAGER_ERROR_NO_DEVICE, with the reason, if it is not
// there or cannot page.
std::unique_ptr<Device> OpenDevice(const Options& options, Log& log);

}  // namespace libpager
