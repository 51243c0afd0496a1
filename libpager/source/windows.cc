#include "libpager/source/windows.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/os/process.h"

namespace libpager {
namespace {

constexpr Bytes kLargestRun = 256 * kMiB;   // Short enough that the first copies start soon.
constexpr Bytes kPopulateStep = 64 * kMiB;  // Each step is watched for a stall by itself.
constexpr unsigned kMostThreads = 4;

}  // namespace

FileWindows::FileWindows(const Manifest& manifest, Link& link, PinningBudget& budget)
    : link_(link), budget_(budget), window_of_(manifest.tensors().size()) {
  if (!link.device().info().registers_files) return;
  Cut(manifest);
  std::vector<Window*> by_use;
  for (Window& window : windows_) by_use.push_back(&window);
  std::ranges::stable_sort(by_use, {}, &Window::first_weight);
  Bytes refused = 0;
  for (Window* window : by_use) {
    if (budget_.Take(window->bytes)) {
      pinned_bytes_ += window->bytes;
      queue_.push_back(window);
    } else {
      window->state = Window::State::kRefused;
      refused += window->bytes;
    }
  }
  link.log().Info(Format(
      "{} of the model's files is locked in RAM and copied from there, and {} is read in stages; "
      "the pinning budget is {} ({}; PAGER_PINNING_BUDGET overrides it)",
      FormatSize(pinned_bytes_), FormatSize(refused), FormatSize(budget.limit()), budget.reason()));
}

void FileWindows::Cut(const Manifest& manifest) {
  std::vector<std::pair<const FileExtent*, TensorId>> extents;
  for (TensorId id = 0; id < manifest.tensors().size(); ++id) {
    const auto* extent = std::get_if<FileExtent>(&manifest.tensors()[id].origin);
    if (extent != nullptr && manifest.tensors()[id].bytes > 0) extents.emplace_back(extent, id);
  }
  std::ranges::sort(extents, {}, [](const auto& entry) {
    return std::pair(entry.first->file->descriptor(), entry.first->offset);
  });
  const Bytes page = SystemPageBytes();
  const Bytes run = std::clamp(manifest.bytes() / 32, 16 * page, kLargestRun);
  for (const auto& [extent, id] : extents) {
    const Tensor& tensor = manifest.tensors()[id];
    const Bytes begin = RoundDown(extent->offset, page);
    const Bytes end = RoundUp(extent->offset + tensor.bytes, page);
    Window* window = windows_.empty() ? nullptr : &windows_.back();
    if (window == nullptr || window->file != extent->file || end - window->offset > run ||
        begin > window->offset + window->bytes) {
      window = &windows_.emplace_back();
      window->file = extent->file;
      window->offset = begin;
      window->first_weight = tensor.weight;
    }
    window->bytes = std::max(window->bytes, end - window->offset);
    window->first_weight = std::min(window->first_weight, tensor.weight);
    window_of_[id] = window;
  }
}

FileWindows::~FileWindows() {
  {
    const Lock lock(mutex_);
    queue_.clear();
  }
  for (std::thread& thread : threads_) thread.join();
  for (Window& window : windows_) {
    if (window.state == Window::State::kPending) Refuse(window);
    if (window.state != Window::State::kRegistered) continue;
    link_.InBackground([&device = link_.device(), &budget = budget_, bytes = window.bytes,
                        mapping = std::shared_ptr(std::move(window.mapping))] {
      device.Unregister(mapping->data());
      budget.GiveBack(bytes);
    });
  }
}

void FileWindows::Start() {
  const Lock lock(mutex_);
  while (threads_.size() < std::min<size_t>({queue_.size(), kMostThreads, UsableCores()})) {
    threads_.emplace_back([this] { RegisterQueued(); });
  }
}

void FileWindows::Stop() {
  {
    const Lock lock(mutex_);
    for (; !queue_.empty(); queue_.pop_back()) Refuse(*queue_.back());
  }
  changed_.notify_all();
  WaitFor([this] { return registering_ == 0; });
}

bool FileWindows::Await(Window& window) {
  if (window.state == Window::State::kPending) {
    {
      const Lock lock(mutex_);
      const auto place = std::ranges::find(queue_, &window);
      if (place != queue_.end()) std::rotate(queue_.begin(), place, place + 1);
    }
    WaitFor([&] { return window.state != Window::State::kPending; });
  }
  return window.state == Window::State::kRegistered;
}

void FileWindows::WaitFor(const std::function<bool()>& condition) {
  for (;; link_.ThrowIfStalled()) {
    const Lock lock(mutex_);
    if (changed_.wait_for(mutex_, std::chrono::milliseconds(5), condition)) return;
  }
}

void FileWindows::RegisterQueued() {
  link_.device().AdoptThread();
  for (;;) {
    Window* window = nullptr;
    {
      const Lock lock(mutex_);
      if (queue_.empty()) return;
      window = queue_.front();
      queue_.pop_front();
      ++registering_;
    }
    try {
      Register(*window);
    } catch (const std::exception& error) {
      if (!warned_.exchange(true) && !link_.device().lost()) {
        link_.log().Warn(Format("cannot lock {} in RAM, so it is read in stages, more slowly: {}",
                                Printable(window->file->path()), error.what()));
      }
      Refuse(*window);
    }
    const Lock lock(mutex_);
    --registering_;
    changed_.notify_all();
  }
}

void FileWindows::Register(Window& window) {
  Device& device = link_.device();
  auto mapping = std::make_unique<FileMapping>(*window.file, window.offset, window.bytes);
  for (Bytes done = 0; done < window.bytes; done += kPopulateStep) {
    const Link::Reading reading(link_, window.file->path());
    mapping->Populate(done, std::min(kPopulateStep, window.bytes - done));
  }
  const Link::Reading reading(link_, window.file->path());
  device.Register(mapping->data(), window.bytes);
  try {
    window.address = device.AddressOfPinned(mapping->data());
  } catch (...) {
    link_.InBackground(
        [&device, kept = std::shared_ptr(std::move(mapping))] { device.Unregister(kept->data()); });
    throw;
  }
  window.mapping = std::move(mapping);
  window.state = Window::State::kRegistered;
}

void FileWindows::Refuse(Window& window) {
  budget_.GiveBack(window.bytes);
  pinned_bytes_ -= window.bytes;
  window.state = Window::State::kRefused;
}

}  // namespace libpager
