// Private files with no name, so that nothing stays behind if the process is killed.
#pragma once

#include <functional>

#include "libpager/os/file.h"

namespace libpager {

// TMPDIR, or else the system's.
std::string ScratchFolder();

// `purpose` completes "cannot ... FOLDER" if that fails. `fill` writes its first contents.
std::shared_ptr<const File> CreateScratchFile(
    const std::string& folder, std::string_view purpose,
    const std::function<void(const Descriptor&)>& fill = {});

// In ScratchFolder(), under the same path(). Throws if the file changes meanwhile.
std::shared_ptr<const File> CopyToScratchFile(const File& file, std::string_view purpose);

}  // namespace libpager
