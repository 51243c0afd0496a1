#include "libpager/os/linux/file_system.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstdint>

namespace libpager {

// Others may grant a lease that binds this machine alone, or refuse one as if there were a writer.
bool IsOnLocalFileSystem(const Descriptor& file) {
  constexpr uint32_t kBcachefs = 0xca451a4e;
  constexpr uint32_t kExfat = 0x2011bab0;
  constexpr uint32_t kNtfs3 = 0x7366746e;
  constexpr uint32_t kZfs = 0x2fc12fc1;
  constexpr uint32_t kLocal[] = {BTRFS_SUPER_MAGIC,
                                 EXT4_SUPER_MAGIC,
                                 F2FS_SUPER_MAGIC,
                                 MSDOS_SUPER_MAGIC,
                                 OVERLAYFS_SUPER_MAGIC,
                                 TMPFS_MAGIC,
                                 XFS_SUPER_MAGIC,
                                 kBcachefs,
                                 kExfat,
                                 kNtfs3,
                                 kZfs};
  struct statfs system{};
  return fstatfs(file.get(), &system) == 0 &&
         std::ranges::count(kLocal, static_cast<uint32_t>(system.f_type)) > 0;
}

}  // namespace libpager
