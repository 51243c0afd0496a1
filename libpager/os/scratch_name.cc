#include "libpager/os/scratch_name.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "libpager/os/descriptor.h"

namespace libpager {

ScratchName::ScratchName(const std::string& stem, std::string_view purpose)
    : path_(stem + "XXXXXX") {
  const std::filesystem::path folder = std::filesystem::path(stem).parent_path();
  if (!Descriptor(mkostemp(path_.data(), O_CLOEXEC))) FailTo(purpose, folder.native());
}

ScratchName::~ScratchName() { unlink(path_.c_str()); }

}  // namespace libpager
