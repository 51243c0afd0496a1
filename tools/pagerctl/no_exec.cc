// For systems that have no shim.
#include "libpager/base/error.h"
#include "tools/pagerctl/exec.h"

namespace libpager {

int Exec(const ExecOptions& /*options*/, bool /*json*/) {
  Fail(PAGER_ERROR_UNSUPPORTED, "exec, and the shim that it preloads, run on Linux only");
}

}  // namespace libpager
