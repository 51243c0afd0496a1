#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <set>
#include <vector>

#include "libpager/base/mutex.h"
#include "libpager/base/units.h"
#include "libpager/device/driver.h"
#include "libpager/preload/libraries.h"

namespace libpager::preload {

// The context whose end is also that of a stream or an allocation.
struct Owner {
  // A green context ends with the primary one at the latest.
  bool EndsWith(const Owner& ended) const {
    return ended.context != nullptr ? context == ended.context
                                    : is_primary && device == ended.device;
  }

  int device = 0;
  Context context = nullptr;  // Null on HIP, and for a primary context that has ended.
  bool is_primary = true;     // Or else the program created it.
};

// A vendor's driver, as the program has set it up. No call of it passes through a hook.
// Thread-safe.
class Runtime {
 public:
  // Null until the program has initialized that driver, which the shim must not do for it.
  static std::unique_ptr<Runtime> Load(Vendor vendor);
  virtual ~Runtime() = default;

  Vendor vendor() const { return vendor_; }
  const gpu::Driver& driver() const { return *driver_; }
  std::unique_ptr<gpu::Driver> LoadDriver() const;

  std::optional<int> CurrentDevice() const;
  // ROCm 6 crashes if it is asked about the legacy stream.
  std::optional<int> DeviceOf(StreamHandle stream) const {
    return IsDefaultStream(stream) ? CurrentDevice() : DeviceOfCreated(stream);
  }
  virtual Context CurrentContext() const { return nullptr; }
  // The current context if the program created it, and null if it is the primary one.
  Context CreatedContext() const;
  Owner OwnerOf(StreamHandle stream) const;
  // A context of the device that exists already, if there is one.
  virtual Context FindContext(int /*device*/) const { return nullptr; }
  virtual bool IsPrimaryActive(int /*device*/) const { return false; }
  // Retains the primary context for good, if it is active. Returns whether it has.
  virtual bool KeepPrimary(int /*device*/) const { return false; }
  // Calls `work` in the primary context, which it starts if need be, and retains for good.
  virtual Result WithinPrimary(int /*device*/, absl::FunctionRef<Result()> work) const {
    return work();
  }
  void AddContext(Context context, int device);
  // Returns its device, if it was known.
  std::optional<int> RemoveContext(Context context);

  // Waits for all work that the program has queued on that device, or on any.
  virtual Result Synchronize(std::optional<int> device) const = 0;
  bool IsCapturing(StreamHandle stream) const;
  // The device time of what `queue` adds to a stream of the current context. Nothing if a call
  // fails, or that work is still running `patience` after `wait` has returned.
  std::optional<Seconds> Time(
      StreamHandle stream, Seconds patience, absl::FunctionRef<void()> queue,
      absl::FunctionRef<void()> wait = [] {}) const;

  // Nothing if the driver cannot tell.
  virtual std::optional<std::vector<size_t>> ParameterSizes(Function /*kernel*/) const {
    return {};
  }

  // HIP keeps each thread's last error, where the program must not find one of ours.
  virtual bool HasLastError() const { return false; }
  virtual void ClearLastError() const {}

  Result (*synchronize_stream)(StreamHandle) = nullptr;
  Result (*copy)(Pointer to, Pointer from, size_t bytes, StreamHandle) = nullptr;
  Result (*total_memory)(size_t*, int device) = nullptr;

 protected:
  explicit Runtime(Vendor vendor);

  virtual std::optional<int> DeviceOfCreated(StreamHandle stream) const = 0;
  virtual Context ContextOfCreated(StreamHandle /*stream*/) const { return nullptr; }

  VendorFunction Find(const char* symbol) const { return {vendor_, symbol}; }

  // The program's own contexts, and for HIP a null one for each device in use.
  std::set<std::pair<Context, int>> Contexts() const;

 private:
  bool WasCreated(Context context) const;

  const Vendor vendor_;
  const std::unique_ptr<gpu::Driver> driver_;
  Result (*get_device_)(int*) = nullptr;
  mutable Mutex mutex_;
  std::set<std::pair<Context, int>> contexts_ ABSL_GUARDED_BY(mutex_);
};

std::unique_ptr<Runtime> LoadCudaRuntime();
std::unique_ptr<Runtime> LoadHipRuntime();

// While it lives, this thread's calls neither break a capture nor leave an error behind.
class Discreet {
 public:
  explicit Discreet(const Runtime& runtime);
  ~Discreet();
  Discreet(const Discreet&) = delete;
  Discreet& operator=(const Discreet&) = delete;

 private:
  const Runtime& runtime_;
  const bool had_error_;
  const int exceptions_;
  int capture_mode_ = kCaptureModeRelaxed;
  bool changed_mode_;
};

}  // namespace libpager::preload
