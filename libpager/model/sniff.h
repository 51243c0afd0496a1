#pragma once

#include "libpager/os/file.h"

namespace libpager {

enum class FileFormat { kSafetensors, kGguf, kJson };

// Tells the format from the first bytes, whatever the name says. Throws PAGER_ERROR_BAD_FILE, with
// what the file is instead, if it is none of ours.
FileFormat Sniff(const File& file);

// Throws if `file` is what a failed download leaves, or a checkpoint that we never read.
void RefuseWellKnownImpostors(const File& file);

}  // namespace libpager
