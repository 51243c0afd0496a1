#include "libpager/os/descriptor.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace libpager {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::string LastSystemError() { return std::generic_category().message(errno); }

}  // namespace libpager
