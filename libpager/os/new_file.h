#pragma once

#include <filesystem>

#include "libpager/os/descriptor.h"

namespace libpager {

// A private file that nobody sees until it is whole and on the disk. It then replaces any other at
// its path. Folders are made as needed.
class NewFile {
 public:
  explicit NewFile(std::filesystem::path path);
  ~NewFile();
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;

  const std::string& path() const { return path_.native(); }

  // Thread-safe.
  void Write(Bytes offset, std::span<const std::byte> bytes) const;
  void Publish();

 private:
  const std::filesystem::path path_;
  const std::string draft_;
  Descriptor file_;
  bool has_name_ = false;  // That of the draft.
};

}  // namespace libpager
