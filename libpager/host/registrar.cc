#include "libpager/host/registrar.h"

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr Bytes kPopulateStep = 16 * kMiB;  // Each step is watched for a stall by itself.
constexpr std::chrono::milliseconds kQuiet{3};

// Drops from the front of `queue` what no longer needs registering.
std::shared_ptr<Window> FirstPending(std::deque<std::weak_ptr<Window>>& queue) {
  for (; !queue.empty(); queue.pop_front()) {
    std::shared_ptr<Window> window = queue.front().lock();
    if (window != nullptr && window->state == Window::State::kPending) return window;
  }
  return nullptr;
}

}  // namespace

Registrar::Registrar(Link& link, std::optional<Bytes> pinning_budget, const HostMemory& host)
    : link_(link),
      shared_budget_(
          std::make_shared<PinningBudget>(pinning_budget, host, link.device().info().pinning_cap)),
      thread_([&link] { link.device().AdoptThread(); }) {}

std::vector<std::shared_ptr<Window>> Registrar::Windows() {
  std::vector<std::shared_ptr<Window>> windows;
  const Lock lock(mutex_);
  std::erase_if(windows_, [&](const std::weak_ptr<Window>& known) {
    std::shared_ptr<Window> window = known.lock();
    if (window == nullptr || window->state == Window::State::kRefused) return true;
    windows.push_back(std::move(window));
    return false;
  });
  return windows;
}

std::shared_ptr<Window> Registrar::Open(std::shared_ptr<const File> file, Bytes offset, Bytes bytes,
                                        std::shared_ptr<CacheClaim> claim) {
  if (!budget_.Take(bytes)) return nullptr;
  const std::shared_ptr<Window> window(new Window{std::move(file), offset, bytes, std::move(claim)},
                                       [this](Window* unused) { Close(unused); });
  const Lock lock(mutex_);
  windows_.push_back(window);
  return window;
}

void Registrar::Close(Window* unused) {
  std::shared_ptr<Window> window(unused);
  if (window->state == Window::State::kPending) budget_.GiveBack(window->bytes);
  if (window->state != Window::State::kRegistered) return;
  link_.slow_calls().Post(
      [&device = link_.device(), budget = shared_budget_, window = std::move(window)] {
        device.Unregister(window->mapping->data());
        budget->GiveBack(window->bytes);
      });
}

void Registrar::Queue(const std::shared_ptr<Window>& window) {
  const Lock lock(mutex_);
  queued_.push_back(window);
  thread_.Post([this] { RegisterNext(); });
  ++tasks_;
  populators_.Post([this, wanted = std::weak_ptr(window)] {
    try {
      if (const std::shared_ptr<Window> held = wanted.lock()) Populate(*held);
    } catch (const std::exception& error) {
      link_.log().Debug(error.what());  // Register tries again, and reports it.
    }
    FinishTask();
  });
  ++tasks_;
}

bool Registrar::Await(const std::shared_ptr<Window>& window) {
  if (window->state == Window::State::kPending) {
    {
      const Lock lock(mutex_);
      awaited_.push_back(window);
    }
    changed_.notify_all();
    WaitFor([&] { return window->state != Window::State::kPending; });
  }
  return window->state == Window::State::kRegistered;
}

std::shared_ptr<void> Registrar::CountWhileHeld(size_t Registrar::* count) {
  const auto add = [this, count](int change) {
    const Lock lock(mutex_);
    this->*count += change;
    changed_.notify_all();
  };
  add(1);
  return {nullptr, [add](void*) { add(-1); }};
}

std::shared_ptr<void> Registrar::GiveWay() { return CountWhileHeld(&Registrar::ways_given_); }

void Registrar::AwaitIdle() {
  const std::shared_ptr<void> awaiting = CountWhileHeld(&Registrar::awaiting_idle_);
  WaitFor([this] { return tasks_ == 0; });
}

void Registrar::WaitFor(const std::function<bool()>& condition) {
  for (;;) {
    {
      const Lock lock(mutex_);
      if (changed_.wait_for(mutex_, std::chrono::milliseconds(5), condition)) return;
    }
    try {
      if (!link_.device().lost()) link_.ThrowIfStalled();
    } catch (const Error& error) {
      if (error.status() != PAGER_ERROR_DEVICE_LOST) throw;  // A pager must be able to end.
    }
  }
}

std::shared_ptr<Window> Registrar::TakeTurn() {
  const Lock lock(mutex_);
  for (;;) {
    if (std::shared_ptr<Window> window = FirstPending(awaited_)) return window;
    const auto quiet_at = last_mapping_.load(std::memory_order_relaxed) + kQuiet;
    if (FirstPending(queued_) == nullptr) return nullptr;
    if (ways_given_ > 0 && awaiting_idle_ == 0) {
      changed_.wait(mutex_);
    } else if (Clock::now() < quiet_at) {
      changed_.wait_until(mutex_, quiet_at);
    } else {
      return FirstPending(queued_);
    }
  }
}

void Registrar::RegisterNext() {
  if (const std::shared_ptr<Window> window = TakeTurn()) {
    try {
      Register(*window);
    } catch (const std::exception& error) {
      if (!std::exchange(warned_, true) && !link_.device().lost()) {
        link_.log().Warn(Format("cannot lock {} in RAM, so it is read in stages, more slowly: {}",
                                Printable(window->file->path()), error.what()));
      }
      budget_.GiveBack(window->bytes);
      window->state = Window::State::kRefused;
    }
  }
  FinishTask();
}

void Registrar::FinishTask() {
  const Lock lock(mutex_);
  --tasks_;
  changed_.notify_all();
}

void Registrar::Populate(Window& window) {
  const Lock lock(window.populating);
  if (window.mapping != nullptr) return;
  window.mapping = std::make_shared<FileMapping>(*window.file, window.offset, window.bytes);
  for (Bytes done = 0; done < window.bytes; done += kPopulateStep) {
    const Link::Reading reading(link_, window.file->path());
    window.mapping->Populate(done, std::min(kPopulateStep, window.bytes - done));
  }
}

void Registrar::Register(Window& window) {
  Populate(window);
  Device& device = link_.device();
  const std::shared_ptr<FileMapping>& mapping = window.mapping;
  bool is_registered = false;
  try {
    // Or it could lock pages that a writer then cuts off the file.
    window.file->Guarded([&] {
      const Link::Reading reading(link_, window.file->path());
      device.Register(mapping->data(), window.bytes);
      is_registered = true;
    });
    window.address = device.AddressOfPinned(mapping->data());
  } catch (...) {
    if (is_registered)
      link_.slow_calls().Post([&device, mapping] { device.Unregister(mapping->data()); });
    throw;
  }
  window.state = Window::State::kRegistered;
}

}  // namespace libpager
