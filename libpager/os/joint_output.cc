#include "libpager/os/joint_output.h"

#include <absl/cleanup/cleanup.h>

#include "libpager/base/error.h"
#include "libpager/os/file_io.h"
#include "libpager/os/path.h"

namespace libpager {
namespace {

auto TakeTurn(const OutputFile& file) {
  file.TakeTurn();
  return absl::Cleanup([&file] { file.EndTurn(); });
}

bool IsStream(const std::string& path) {
  const PathStatus::Kind kind = StatusOf(path).kind;
  if (kind == PathStatus::Kind::kDisk)
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "{} is a disk", Printable(path));
  return kind == PathStatus::Kind::kStream;
}

}  // namespace

JointOutput::JointOutput(const std::string& path, Frame frame)
    : frame_(std::move(frame)), is_stream_(IsStream(path)), file_(path, is_stream_) {
  const auto turn = TakeTurn(file_);
  const std::string start = frame_.signature + frame_.run;
  std::string found(is_stream_ ? 0 : start.size(), '\0');
  found.resize(ReadAt(file_.descriptor(), 0, std::as_writable_bytes(std::span(found)), path));
  if (!found.empty() && !found.starts_with(frame_.signature)) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "{} holds something else, and is not overwritten",
         Printable(path));
  }
  file_.Join();
  if (found == start || (file_.HasOtherWriters() && (is_stream_ || !found.empty()))) return;
  if (is_stream_ ? !file_.Write(start) : !file_.CutAt(0) || !file_.Write(start + frame_.ending))
    FailTo("write", path);
}

void JointOutput::Append(std::string_view text) noexcept {
  if (!file_.descriptor()) return;
  bool is_written = false;
  {
    const auto turn = TakeTurn(file_);
    if (is_stream_) {
      is_written = file_.Write(text);
    } else if (const std::optional<Bytes> end = file_.SeekBack(frame_.ending.size())) {
      is_written = file_.Write(std::string(text) + frame_.ending);
      if (!is_written && file_.CutAt(*end)) file_.Write(frame_.ending);  // The disk is full.
    }
  }
  if (!is_written) file_ = {};
}

void JointOutput::Leave() noexcept {
  if (!file_.descriptor()) return;
  file_.TakeTurn();
  if (is_stream_ && !file_.HasOtherWriters()) file_.Write(frame_.ending);
  file_ = {};
}

}  // namespace libpager
