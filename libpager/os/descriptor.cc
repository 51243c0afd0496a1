#include "libpager/os/descriptor.h"

#include "libpager/base/error.h"

namespace libpager {

void FailTo(std::string_view action, std::string_view path, pager_status status) {
  const std::string cause = LastSystemError();
  Fail(status, "cannot {}{}{}: {}", action, path.empty() ? "" : " ", Printable(path), cause);
}

}  // namespace libpager
