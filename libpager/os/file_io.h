// The system's calls on open files. `path` is for messages. All are thread-safe, and what throws
// here throws PAGER_ERROR_IO unless it says otherwise.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "libpager/base/units.h"
#include "libpager/os/descriptor.h"

namespace libpager {

// Which file it is, and when it was last changed.
struct FileStamp {
  Bytes size;
  int64_t modified_ns;
  int64_t changed_ns;  // Setting the date back moves this one, but so does a new name or mode.
  uint64_t volume;
  uint64_t inode;

  auto operator<=>(const FileStamp&) const = default;
};

enum class FileAccess { kRead, kReadAndWrite };
enum class Caching { kAsUsual, kNoReadAhead, kNone };

// What direct I/O is aligned to, in the file and in memory.
inline constexpr Bytes kDirectBlock = 4 * kKiB;

// Others may still write, rename and delete it. Throws PAGER_ERROR_NOT_FOUND if it is missing.
Descriptor OpenToRead(const std::string& path);
// By its descriptor, since its name may be another file's by now. None if that fails.
Descriptor Reopen(const Descriptor& file, FileAccess access, Caching caching = Caching::kAsUsual);

// A private file that goes when it is closed, even if the process is killed. None if that fails.
Descriptor CreateUnnamed(const std::string& folder);
// The same file, which outlives `unnamed`.
Descriptor KeepToRead(const Descriptor& unnamed);

// Throws PAGER_ERROR_BAD_FILE unless it is a regular file.
FileStamp StampOf(const Descriptor& file, const std::string& path);

// Returns how many bytes there were, which is less only at the end of the file.
Bytes ReadAt(const Descriptor& file, Bytes offset, std::span<std::byte> out,
             const std::string& path);
void WriteAt(const Descriptor& file, Bytes offset, std::span<const std::byte> bytes,
             const std::string& path);

// One call on a file with Caching::kNone, which may do less than was asked. Nothing if the file or
// the memory takes no direct I/O, and LastSystemError() then says why.
std::optional<Bytes> ReadDirect(const Descriptor& file, Bytes offset, std::span<std::byte> out,
                                const std::string& path);
std::optional<Bytes> WriteDirect(const Descriptor& file, Bytes offset,
                                 std::span<const std::byte> bytes, const std::string& path);

// Waits until what was written to it is on the disk.
void FlushToDisk(const Descriptor& file, const std::string& path);

}  // namespace libpager
