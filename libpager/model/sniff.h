// What every reader starts with: the bytes of a file, its format, and a way to refuse it.
#pragma once

#include <string>
#include <utility>

#include "libpager/base/error.h"
#include "libpager/os/file.h"

namespace libpager {

enum class FileFormat { kSafetensors, kGguf, kJson };

// Throws PAGER_ERROR_BAD_FILE, with a message that completes "<path> ...".
template <typename... Args>
[[noreturn]] void FailFile(const std::string& path, fmt::format_string<Args...> format,
                           Args&&... args) {
  Fail(PAGER_ERROR_BAD_FILE, "{} {}", Printable(path), Format(format, std::forward<Args>(args)...));
}

std::string ReadString(const File& file, Bytes offset, Bytes bytes);

// Tells the format from the first bytes, whatever the name says. Throws PAGER_ERROR_BAD_FILE, with
// what the file is instead, if it is none of ours.
FileFormat Sniff(const File& file);

// Throws if `file` is what a failed download leaves, or a checkpoint that we never read.
void RefuseWellKnownImpostors(const File& file);

}  // namespace libpager
