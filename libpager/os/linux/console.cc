#include "libpager/os/console.h"

#include <unistd.h>

namespace libpager {

std::vector<std::string> Arguments(int count, char** arguments) {
  return {arguments, arguments + count};
}

std::shared_ptr<void> PrepareTerminal() { return nullptr; }

bool IsTerminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

}  // namespace libpager
