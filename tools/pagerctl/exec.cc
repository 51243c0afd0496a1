#include "tools/pagerctl/exec.h"

#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <filesystem>

#include "libpager/base/error.h"
#include "libpager/os/linux/service.h"
#include "libpager/os/process.h"
#include "libpager/preload/settings.h"

namespace libpager {
namespace {

namespace fs = std::filesystem;

constexpr const char* kShimName = "libpager-preload.so";
constexpr int kCannotRun = 126;
constexpr int kNoSuchCommand = 127;

// From this program's own place, so that an installation can be moved. The second place is a
// wheel's, and the third a build folder's.
fs::path FindShim() {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  for (const char* folder :
       {PAGER_LIBRARIES_FROM_PROGRAMS, "../lib", "../../libpager/preload", "."}) {
    if (const fs::path shim = here / folder / kShimName; fs::exists(shim))
      return shim.lexically_normal();
  }
  Fail(PAGER_ERROR_NOT_FOUND, "{} is not in {}", kShimName,
       (here / PAGER_LIBRARIES_FROM_PROGRAMS).lexically_normal().string());
}

// The loader splits its list at spaces and colons, expands dollars, and has no way to quote them.
fs::path SafeForLoader(const fs::path& shim) {
  const auto is_safe = [](const fs::path& path) {
    return path.string().find_first_of(" :$") == std::string::npos;
  };
  if (is_safe(shim)) return shim;
  const fs::path link = PrivateFolder() / Format("{:016x}-{}", fs::hash_value(shim), kShimName);
  std::error_code exists_already;
  fs::create_symlink(shim, link, exists_already);
  if (!is_safe(link) || fs::read_symlink(link) != shim) {
    Fail(PAGER_ERROR_IO, "the loader cannot preload {}, nor a link to it at {}", shim.string(),
         link.string());
  }
  return link;
}

void Set(const char* name, const std::string& value) {
  if (!value.empty()) setenv(name, value.c_str(), 1);
}

// After what the user preloads: a sanitizer's runtime must come first.
void Preload(const std::string& shim) {
  const char* set = std::getenv("LD_PRELOAD");
  const std::string earlier = set != nullptr ? set : "";
  if (earlier.find(kShimName) == std::string::npos)
    Set("LD_PRELOAD", earlier.empty() ? shim : earlier + ":" + shim);
}

}  // namespace

int Exec(const ExecOptions& options, bool json) {
  if (options.budget) {
    ParseBudget(*options.budget, kGiB);
    Set("PAGER_BUDGET", *options.budget);
    Set("PAGER_GROUP", NameOfProcess());
  }
  Set("PAGER_SPILL", options.no_spill ? "0" : "");
  Set("PAGER_REPORT", json ? "json" : options.quiet ? "off" : "");
  Set("PAGER_REPORT_SIGNAL", options.report_signal);
  preload::ReadSettings();  // A bad variable is better refused now than at the first use of a GPU.
  Preload(SafeForLoader(FindShim()));

  std::vector<char*> arguments;
  arguments.reserve(options.command.size() + 1);
  for (const std::string& argument : options.command)
    arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  std::fputs(Format("pagerctl: cannot run {}: {}\n", Printable(arguments[0]), std::strerror(error))
                 .c_str(),
             stderr);
  return error == ENOENT ? kNoSuchCommand : kCannotRun;
}

}  // namespace libpager
