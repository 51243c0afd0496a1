#include "libpager/os/library.h"

#include "libpager/base/error.h"

namespace libpager {

void* Library::Require(const char* symbol) const {
  void* address = Find(symbol);
  if (address == nullptr) Fail(PAGER_ERROR_NO_DEVICE, "{} is too old: no {}", path_, symbol);
  return address;
}

}  // namespace libpager
