#include "libpager/os/linux/procfs.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

#include "libpager/os/amd_gpu.h"

namespace libpager {
namespace {

namespace fs = std::filesystem;

struct CgroupFiles {
  const char* mount;
  std::initializer_list<const char*> limits;
  const char* usage;
  std::initializer_list<const char*> reclaimable;  // Keys of memory.stat.
};

const CgroupFiles kVersion1{"sys/fs/cgroup/memory",
                            {"memory.limit_in_bytes"},
                            "memory.usage_in_bytes",
                            {"total_inactive_file", "total_active_file"}};
const CgroupFiles kVersion2{"sys/fs/cgroup",
                            {"memory.max", "memory.high"},
                            "memory.current",
                            {"inactive_file", "active_file"}};

// Nothing for a missing file, or one that says "max".
std::optional<Bytes> ReadNumber(const fs::path& file) {
  Bytes number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

std::optional<Bytes> ReadField(const fs::path& file, std::string_view key) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    std::string name;
    Bytes number = 0;
    if (std::istringstream(line) >> name >> number && name == key) return number;
  }
  return {};
}

void Tighten(std::optional<HostMemory>& memory, Bytes available, const fs::path& limit) {
  if (!memory || available < memory->available) memory = {available, limit.string()};
}

void TightenByGroup(std::optional<HostMemory>& memory, const fs::path& group,
                    const CgroupFiles& files) {
  Bytes used = ReadNumber(group / files.usage).value_or(0);
  for (const char* key : files.reclaimable) {
    used -= std::min(used, ReadField(group / "memory.stat", key).value_or(0));
  }
  for (const char* name : files.limits) {
    if (const auto limit = ReadNumber(group / name)) {
      Tighten(memory, *limit - std::min(*limit, used), group / name);
    }
  }
}

}  // namespace

HostMemory ReadHostMemory(const fs::path& root) {
  std::optional<HostMemory> memory;
  if (const auto kibibytes = ReadField(root / "proc/meminfo", "MemAvailable:")) {
    Tighten(memory, *kibibytes * kKiB, root / "proc/meminfo");
  }
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",memory,") == std::string::npos) {
      continue;
    }
    const CgroupFiles& files = controllers.empty() ? kVersion2 : kVersion1;
    // In a container the inner folders may not exist, and the mount itself is our group.
    fs::path group = root / files.mount;
    TightenByGroup(memory, group, files);
    for (const fs::path& folder : fs::path(path).relative_path()) {
      TightenByGroup(memory, group /= folder, files);
    }
  }
  HostMemory result = memory.value_or(HostMemory{});
  result.total = ReadField(root / "proc/meminfo", "MemTotal:").value_or(0) * kKiB;
  return result;
}

Bytes ReadAmdVram(const std::string& pci_address, const fs::path& root) {
  return ReadNumber(root / "sys/bus/pci/devices" / pci_address / "mem_info_vram_total").value_or(0);
}

HostMemory ReadHostMemory() { return ReadHostMemory("/"); }
Bytes ReadAmdVram(const std::string& pci_address) { return ReadAmdVram(pci_address, "/"); }

}  // namespace libpager
