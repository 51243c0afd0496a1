#pragma once

#include <optional>

#include "libpager/base/units.h"
#include "libpager/os/library.h"
#include "libpager/os/wddm_abi.h"

namespace libpager {

struct VideoMemory {
  Bytes budget = 0;  // What the system lets this process have for now.
  Bytes usage = 0;   // Of the whole process. It can be above the budget.
};

// A GPU as Windows' display kernel sees it. A GPU driver that has the kernel's calls, as a
// simulated one does, answers for its own adapters, and the system for those of any other.
// Thread-safe.
class VideoAdapter {
 public:
  static bool AnswersForItself(const Library& gpu_driver);
  // Whether there is anything to answer.
  static bool MayExist(const Library& gpu_driver);

  // Throws PAGER_ERROR_NO_DEVICE unless there is such an adapter, and it has a budget.
  VideoAdapter(const Library& gpu_driver, wddm::Luid luid);
  ~VideoAdapter() { D3DKMTCloseAdapter(&handle_); }
  VideoAdapter(const VideoAdapter&) = delete;
  VideoAdapter& operator=(const VideoAdapter&) = delete;

  // One system call, which does not wait for the GPU. These give nothing if the system does not
  // say.
  std::optional<VideoMemory> ReadMemory(wddm::Segment segment) const;
  std::optional<bool> SchedulesInHardware() const;
  // What it has to itself, and the system does not count as RAM.
  std::optional<Bytes> ReadDedicated() const;

 private:
  template <typename Answer>
  std::optional<Answer> ReadInfo(int32_t kind) const;

  // NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declarator.
#define PAGER_WDDM_DECLARE(name, parameter) wddm::Status (*name)(wddm::parameter) = nullptr;
  PAGER_WDDM_CALLS(PAGER_WDDM_DECLARE)
  wddm::AdapterHandle handle_ = 0;
};

}  // namespace libpager
