#pragma once

#include <string>

namespace libpager {

// A new, empty, private file, which loses its name with this. Whoever has opened it keeps it.
class ScratchName {
 public:
  // The path is `stem` and a random ending. `purpose` completes "cannot ..." if that fails.
  ScratchName(const std::string& stem, std::string_view purpose);
  ~ScratchName();
  ScratchName(const ScratchName&) = delete;
  ScratchName& operator=(const ScratchName&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace libpager
