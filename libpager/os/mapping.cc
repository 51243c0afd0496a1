#include "libpager/os/mapping.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/os/parallel.h"

namespace libpager {

void FailWithMemory(pager_status status, const char* action, Bytes bytes) {
  const std::string cause = LastSystemError();
  Fail(status, "cannot {} {} of host memory: {}", action, FormatSize(bytes), cause);
}

MappedRegion::MappedRegion(Bytes bytes)
    : data_(AllocateMemory(bytes), [bytes](std::byte* data) { ReleaseAddresses(data, bytes); }),
      bytes_(bytes) {}

PinnableRegion::PinnableRegion(Bytes bytes) : MappedRegion(bytes) {
  AdviseOfPinning();
  // Having the kernel populate it would hold up every thread that maps memory, the driver's too.
  constexpr Bytes kPart = 16 * kMiB;
  constexpr size_t kThreads = 4;
  const auto touch = [&](size_t part) {
    const Bytes page = SystemPageBytes();
    for (Bytes at = part * kPart; at < std::min(bytes, (part + 1) * kPart); at += page)
      data()[at] = {};
  };
  ParallelFor(DivideUp(bytes, kPart), touch, kThreads);
}

FileMapping::FileMapping(const File& file, Bytes offset, Bytes bytes)
    : MappedRegion(file.descriptor(), FileAccess::kRead, offset, bytes,
                   Format("a file into {} of host memory", FormatSize(bytes))) {}

}  // namespace libpager
