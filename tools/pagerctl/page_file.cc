#include "tools/pagerctl/page_file.h"

#include "libpager/base/error.h"
#include "libpager/os/file_io.h"
#include "libpager/os/new_file.h"
#include "libpager/os/output_file.h"
#include "libpager/os/path.h"

namespace libpager {
namespace {

// Every page is the same up to the end of its title.
bool MayReplace(const std::string& path, const std::string& page) {
  const PathStatus::Kind kind = StatusOf(path).kind;
  if (kind != PathStatus::Kind::kFile) return kind == PathStatus::Kind::kMissing;
  std::string start(page.find("</title>"), '\0');
  const Bytes bytes = ReadAt(OpenToRead(path), 0, std::as_writable_bytes(std::span(start)), path);
  return bytes == 0 || page.starts_with(start);
}

}  // namespace

void WritePage(const std::string& path, const std::string& page) {
  if (StatusOf(path).kind == PathStatus::Kind::kStream) {
    if (!OutputFile(path, /*is_stream=*/true).Write(page)) FailTo("write", path);
    return;
  }
  if (!MayReplace(path, page)) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT,
         "--html: {} is not a page of pagerctl's, and is not overwritten; name a new file",
         Printable(path));
  }
  const std::optional<std::string> target = RealPath(path);
  if (!target) FailTo("write", path);
  NewFile file(*target, NewFile::Readers::kAsUsual);
  file.Write(0, std::as_bytes(std::span(page)));
  file.Publish();
}

}  // namespace libpager
