#pragma once

#include <cstdint>
#include <memory>

#include "libpager/os/descriptor.h"

namespace libpager {

// Running counts of what programs on this machine have done to one file.
struct FileEvents {
  uint64_t writes = 0;         // Not those through a mapping.
  uint64_t writers_gone = 0;   // Closes of a file that was open for writing.
  uint64_t other_changes = 0;  // Of its names, mode, owner or dates.
  uint64_t overflows = 0;      // Times that events were lost.

  bool operator==(const FileEvents&) const = default;
};

class FileWatch {
 public:
  // Null if the system tells of no such events, or the user's limits are spent.
  static std::unique_ptr<FileWatch> Of(const Descriptor& file);

  // Takes in the events of all of this process's watches, and returns a count that moves whenever
  // one came.
  static uint64_t ReadAll();

  virtual ~FileWatch() = default;

  virtual FileEvents Read() = 0;
  // Whether every write to the file passes through this machine's kernel.
  virtual bool sees_every_writer() const = 0;
};

}  // namespace libpager
