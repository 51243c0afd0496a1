// What only the daemon and the shim's launcher ask of Linux.
#pragma once

#include <filesystem>
#include <optional>

#include "libpager/os/file_io.h"

namespace libpager {

// Readable once the process is asked to end, which it then no longer does by itself. A signal that
// it was started to ignore, as under nohup, stays ignored.
Descriptor CatchTermination();

// From now on, a write to a standard stream that is closed, or that has no reader, only fails.
void OutliveStandardStreams();
// Whether a line can be written there without waiting.
bool HasRoomToWrite(int descriptor);

uint32_t CurrentUser();

// A folder that only this user can write, made if need be. It may be gone after the next logout.
std::filesystem::path PrivateFolder();
// Where that is, or would be.
std::string PrivateFolderPath();

// How many descriptors this process may open, once its limit has been raised as far as it goes.
uint64_t RaiseDescriptorLimit();

// Nothing unless it is a regular file, and open for reading.
std::optional<FileStamp> StampOfReadable(const Descriptor& file);

}  // namespace libpager
