#include "libpager/os/video_adapter.h"

#include "libpager/base/error.h"
#include "libpager/os/drivers.h"

namespace libpager {

bool VideoAdapter::AnswersForItself(const Library& gpu_driver) {
  return gpu_driver.Find("D3DKMTOpenAdapterFromLuid") != nullptr;
}

bool VideoAdapter::MayExist(const Library& gpu_driver) {
  return !DisplayLibrary().names.empty() || AnswersForItself(gpu_driver);
}

VideoAdapter::VideoAdapter(const Library& gpu_driver, wddm::Luid luid) {
  const Library kernel = AnswersForItself(gpu_driver) ? gpu_driver : DisplayLibrary().Load();
#define PAGER_WDDM_FIND(name, parameter) \
  name = reinterpret_cast<decltype(name)>(kernel.Find(#name));
  PAGER_WDDM_CALLS(PAGER_WDDM_FIND)
  // We can do without the fourth call, which Wine lacks.
  if (D3DKMTOpenAdapterFromLuid == nullptr || D3DKMTQueryVideoMemoryInfo == nullptr ||
      D3DKMTCloseAdapter == nullptr) {
    Fail(PAGER_ERROR_NO_DEVICE, "this system is too old to have budgets");
  }
  wddm::OpenRequest request{.luid = luid};
  if (const wddm::Status status = D3DKMTOpenAdapterFromLuid(&request); status < 0) {
    Fail(PAGER_ERROR_NO_DEVICE, "no adapter has the LUID {:x}-{:08x} (status {:#x})",
         static_cast<uint32_t>(luid.high), luid.low, static_cast<uint32_t>(status));
  }
  handle_ = request.adapter;
  if (ReadMemory(wddm::Segment::kLocal).value_or(VideoMemory{}).budget > 0) return;
  D3DKMTCloseAdapter(&handle_);
  Fail(PAGER_ERROR_NO_DEVICE, "its adapter reports no budget");
}

std::optional<VideoMemory> VideoAdapter::ReadMemory(wddm::Segment segment) const {
  wddm::MemoryQuery query{.adapter = handle_, .segment = segment};
  if (D3DKMTQueryVideoMemoryInfo(&query) < 0) return {};
  return VideoMemory{query.budget, query.usage};
}

template <typename Answer>
std::optional<Answer> VideoAdapter::ReadInfo(int32_t kind) const {
  Answer answer{};
  wddm::InfoQuery query{handle_, kind, &answer, sizeof answer};
  if (D3DKMTQueryAdapterInfo == nullptr || D3DKMTQueryAdapterInfo(&query) < 0) return {};
  return answer;
}

std::optional<bool> VideoAdapter::SchedulesInHardware() const {
  const auto bits = ReadInfo<uint32_t>(wddm::kSchedulingInfo);
  if (!bits) return {};
  return (*bits & wddm::kHardwareScheduling) != 0;
}

std::optional<Bytes> VideoAdapter::ReadDedicated() const {
  const auto sizes = ReadInfo<wddm::SegmentSizes>(wddm::kSegmentSizesInfo);
  if (!sizes) return {};
  return sizes->dedicated_video + sizes->dedicated_system;
}

}  // namespace libpager
