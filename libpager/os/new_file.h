#pragma once

#include <span>
#include <string>

#include "libpager/base/units.h"
#include "libpager/os/descriptor.h"

namespace libpager {

// A file that nobody sees until it is whole and on the disk. It then replaces any other at its
// path. It is for commands, one at a time: it may catch the signals that end them, to clean up.
class NewFile {
 public:
  enum class Readers { kOwner, kAsUsual };  // On Windows, its folder decides.

  NewFile(std::string path, Readers readers);
  ~NewFile();
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;

  const std::string& path() const { return path_; }

  // Thread-safe.
  void Write(Bytes offset, std::span<const std::byte> bytes) const;
  void Publish();

 private:
  const std::string path_;
  const std::string draft_;
  [[maybe_unused]] const Readers readers_;
  Descriptor file_;
  bool has_name_ = false;  // That of the draft.
};

}  // namespace libpager
