#include "libpager/os/scratch_file.h"

#include <algorithm>
#include <vector>

#include "libpager/os/process.h"

namespace libpager {
namespace {

std::shared_ptr<const File> Create(const std::string& folder, std::string_view purpose,
                                   std::string path,
                                   const std::function<void(const Descriptor&)>& fill) {
  const Descriptor file = CreateUnnamed(folder);
  if (!file) FailTo(purpose, folder);
  if (fill) fill(file);
  return std::make_shared<File>(KeepToRead(file), std::move(path));
}

}  // namespace

std::string ScratchFolder() { return ReadVariable("TMPDIR").value_or(UsualScratchFolder()); }

std::shared_ptr<const File> CreateScratchFile(const std::string& folder, std::string_view purpose,
                                              const std::function<void(const Descriptor&)>& fill) {
  return Create(folder, purpose, "a scratch file in " + folder, fill);
}

std::shared_ptr<const File> CopyToScratchFile(const File& file, std::string_view purpose) {
  const std::string folder = ScratchFolder();
  return Create(folder, purpose, file.path(), [&](const Descriptor& copy) {
    const std::string name = "a copy of " + file.path() + " in " + folder + " (see TMPDIR)";
    std::vector<std::byte> part(std::min(file.size(), kMiB));
    for (Bytes done = 0; done < file.size(); done += part.size()) {
      // Less if it was cut, as the check will say.
      const Bytes bytes = ReadAt(file.descriptor(), done, part, file.path());
      WriteAt(copy, done, std::span(part).first(bytes), name);
    }
    file.CheckUnchanged();
  });
}

}  // namespace libpager
