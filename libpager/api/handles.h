#pragma once

#include "libpager/alloc/allocator.h"
#include "libpager/api/boundary.h"
#include "libpager/experts/expert_cache.h"
#include "libpager/os/process.h"
#include "libpager/paging/vbar.h"

namespace libpager {

// In a forked child our threads are gone, our locks may be held, and frames are the parent's.
struct ForkAware {
  uint32_t generation = ForkGeneration();
  bool inherited() const { return generation != ForkGeneration(); }
};

template <typename T>
T& Usable(T* handle, const char* name) {
  if (Required(handle, name).inherited()) {
    Fail(PAGER_ERROR_UNSUPPORTED, "a {} does not survive fork(); open it again in the child", name);
  }
  return *handle;
}

// Makes it no device's default.
void ForgetDefault(const pager_t* pager);

}  // namespace libpager

struct pager_t : libpager::ForkAware {
  explicit pager_t(const libpager::Options& options) : pager(options) {}
  libpager::Pager pager;
  libpager::Allocator allocator{pager.loans()};
};

struct pager_vbar : libpager::ForkAware {
  libpager::Vbar::Ptr vbar;
};

struct pager_experts : libpager::ForkAware {
  pager_experts(libpager::Vbar& vbar, const pager_experts_options& options)
      : cache(vbar, options) {}
  libpager::ExpertCache cache;
};

struct pager_lease : libpager::ForkAware {
  libpager::Lease lease;
};

namespace libpager {

template <typename Fill>
pager_status MakeLease(pager_lease** lease, const Fill& fill) {
  return Guarded([&] {
    pager_lease*& result = Required(lease, "lease");
    auto pinned = std::make_unique_for_overwrite<pager_lease>();
    fill(pinned->lease);
    result = pinned.release();
  });
}

}  // namespace libpager
