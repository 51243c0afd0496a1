// What the system keeps of files in RAM. Windows neither says nor takes advice: there these return
// nothing, and do nothing.
#pragma once

#include <chrono>
#include <optional>

#include "libpager/os/file.h"

namespace libpager {

// Another program may never stop reading the file.
inline constexpr std::chrono::seconds kLongestWaitForReadAhead{1};

// How much of a part of a file is in the page cache, less what is still being read.
std::optional<Bytes> CachedBytes(const File& file, Bytes offset, Bytes bytes);
// The same, with what is on its way there.
std::optional<Bytes> CachedOrArriving(const File& file, Bytes offset, Bytes bytes) noexcept;

// Asks the kernel to forget these bytes, and a little before them. It keeps what is in use.
void DropFromCache(const File& file, Bytes offset, Bytes bytes) noexcept;
// The same for the system's pages that cover them, if they came in with no read-ahead.
void DropBlocksFromCache(const File& file, Bytes offset, Bytes bytes) noexcept;
// Also drops what the kernel is still reading ahead in them. That would stay otherwise, and reads
// that met it would read ahead in turn. This waits for the disk.
void DropWithReadAhead(const File& file, Bytes offset, Bytes bytes) noexcept;

}  // namespace libpager
