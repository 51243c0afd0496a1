#pragma once

#include <chrono>
#include <optional>

#include "libpager/os/file.h"

namespace libpager {

// Another program may never stop reading the file.
inline constexpr std::chrono::seconds kLongestWaitForReadAhead{1};

// How much of a part of a file is in the page cache or on its way there. Nothing where the kernel
// does not say.
std::optional<Bytes> CachedOrArriving(const File& file, Bytes offset, Bytes bytes) noexcept;

// Drops a part of a file from the cache, with what the kernel is still reading ahead in it. That
// would stay otherwise, and reads that met it would read ahead in turn. This waits for the disk.
void DropWithReadAhead(const File& file, Bytes offset, Bytes bytes) noexcept;

}  // namespace libpager
