#pragma once

#include <string>

#include "libpager/os/output_file.h"

namespace libpager {

// A file or a pipe that several processes append to, and that always ends in `ending`: a file after
// each append, and a pipe once all of them have left. Not thread-safe.
class JointOutput {
 public:
  struct Frame {
    std::string signature;  // A file that does not start with it is never written to.
    std::string run;        // What follows. A file with another, and no writer, is started anew.
    std::string ending;
  };

  JointOutput(const std::string& path, Frame frame);

  // An output that has failed, or has been left, takes no more.
  void Append(std::string_view text) noexcept;
  void Leave() noexcept;

 private:
  const Frame frame_;
  const bool is_stream_;
  OutputFile file_;
};

}  // namespace libpager
