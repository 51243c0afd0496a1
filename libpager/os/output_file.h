#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "libpager/base/units.h"
#include "libpager/os/descriptor.h"

namespace libpager {

// A file or a pipe that several processes take turns to write. Closing it ends a turn, and leaves.
class OutputFile {
 public:
  OutputFile() = default;
  // A file is created if it is missing. Throws PAGER_ERROR_IO.
  OutputFile(const std::string& path, bool is_stream);

  const Descriptor& descriptor() const { return file_; }

  void TakeTurn() const;
  void EndTurn() const;
  // This process now counts as a writer. A forked child does not.
  void Join() const;
  bool HasOtherWriters() const;

  // These return whether they did.
  bool Write(std::string_view text) const;
  bool CutAt(Bytes offset) const;  // And goes on from there.
  // Goes to this many bytes before the end, and returns where that is.
  std::optional<Bytes> SeekBack(Bytes bytes) const;

 private:
  Descriptor file_;
};

}  // namespace libpager
