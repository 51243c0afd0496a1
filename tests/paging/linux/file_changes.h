// What programs do to files.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>

#include "libpager/os/descriptor.h"
#include "tests/support/rig.h"

namespace libpager::test {

using FileChanges = std::map<std::string, std::function<void(const std::string& path)>>;

inline void Overwrite(const std::string& path) {
  const std::string bytes(std::filesystem::file_size(path), 'x');
  std::fstream(path, std::ios::in | std::ios::out | std::ios::binary) << bytes;
}

inline void OverwriteThroughMapping(const std::string& path) {
  const size_t size = std::filesystem::file_size(path);
  const Descriptor file(open(path.c_str(), O_RDWR));
  void* bytes = mmap(nullptr, size, PROT_WRITE, MAP_SHARED, file.get(), 0);
  ASSERT_NE(bytes, MAP_FAILED);
  std::memset(bytes, 'x', size);
  munmap(bytes, size);
}

inline FileChanges::mapped_type KeepingTheDate(void (*change)(const std::string&)) {
  return [change](const std::string& path) {
    struct stat before{};
    ASSERT_EQ(stat(path.c_str(), &before), 0);
    change(path);
    const std::array dates{before.st_atim, before.st_mtim};
    ASSERT_EQ(utimensat(AT_FDCWD, path.c_str(), dates.data(), 0), 0);
  };
}

inline FileChanges Writes() {
  return {{"in place", Overwrite},
          {"keeping size and date", KeepingTheDate(Overwrite)},
          {"through a mapping", OverwriteThroughMapping},
          {"through a mapping, keeping the date", KeepingTheDate(OverwriteThroughMapping)},
          {"cutting", [](const std::string& path) { std::filesystem::resize_file(path, 100); }},
          {"appending", [](const std::string& path) { std::ofstream(path, std::ios::app) << 1; }}};
}

inline FileChanges HarmlessChanges(bool under_lease) {
  const auto touch_after_open = [](int flags) {
    return [flags](const std::string& path) {
      const Descriptor file(open(path.c_str(), flags));
      EXPECT_EQ(utimensat(AT_FDCWD, path.c_str(), nullptr, 0), 0);
    };
  };
  FileChanges changes{
      {"GNU touch", touch_after_open(O_WRONLY | O_NONBLOCK)},
      {"a touch that waits", touch_after_open(O_RDWR)},
      {"opening to write", [](const std::string& path) { close(open(path.c_str(), O_RDWR)); }},
      {"chmod", [](const std::string& path) { EXPECT_EQ(chmod(path.c_str(), 0640), 0); }},
      {"linking",
       [](const std::string& path) { std::filesystem::create_hard_link(path, path + ".link"); }},
      {"renaming", [](const std::string& path) {
         std::filesystem::rename(path, path + ".new");
         std::filesystem::rename(path + ".new", path);
       }}};
  if (under_lease) {
    changes["touch -m"] = [](const std::string& path) {
      std::filesystem::last_write_time(path, std::filesystem::file_time_type::clock::now());
    };
  }
  return changes;
}

}  // namespace libpager::test
