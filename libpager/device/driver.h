#pragma once

#include <absl/cleanup/cleanup.h>

#include <memory>
#include <optional>
#include <string>

#include "libpager/base/units.h"
#include "libpager/device/cuda_abi.h"
#include "libpager/os/video_adapter.h"

namespace libpager::gpu {

using namespace cuda;

struct Outcome {
  const char* call = nullptr;
  Result result = kSuccess;
};

// One of the driver's functions, and its vendor's name for it.
template <typename Signature>
struct Entry {
  Signature* function = nullptr;
  const char* name = nullptr;

  template <typename... Arguments>
  Outcome operator()(Arguments... arguments) const {
    return {name, function(arguments...)};
  }
};

// Whether the device is unusable after this error, from a call that takes no stream.
bool IsSticky(Result result);

// What the driver claims of a device. The self-test has the last word.
struct Claims {
  std::string lacks_virtual_memory;  // Why, if it does.
  std::string distrusts_aliases;     // Likewise.
  bool knows_granularity = true;
  int granularity_kind = kGranularityMinimum;
  bool registers_files = false;
  bool registers_memory = false;  // As well as it allocates pinned memory.
  bool shares_memory = false;
  bool is_integrated = false;
  bool counts_page_cache = false;     // As taken, if it is integrated.
  Bytes set_aside = 0;                // For it alone, if it is integrated and that is known.
  bool streams_know_context = false;  // A call on one needs none to be current.
  unsigned memory_type_host = kMemoryTypeHost;
};

// A vendor's library: the calls that both have, by their CUDA names, and the little that differs.
// Once it is bound to a device it is thread-safe.
class Driver {
 public:
  // What Leave must undo.
  struct Visit {
    Outcome entering;
    std::optional<int> came_from;
    bool had_error = false;
  };

  explicit Driver(Library library) : library_(std::move(library)) {}
  virtual ~Driver() = default;

  // NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declarator.
#define PAGER_DECLARE(name, version, parameters, hip_name) Entry<Result parameters> name;
  PAGER_GPU_REQUIRED(PAGER_DECLARE)
  PAGER_GPU_OPTIONAL(PAGER_DECLARE)  // Null where the driver is too old.
  PAGER_GPU_SHARING(PAGER_DECLARE)   // Null unless it claims to share memory.

  const Library& library() const { return library_; }
  virtual const char* name() const = 0;
  virtual std::string Version() const = 0;
  virtual const void* kernels() const = 0;

  // These throw PAGER_ERROR_NO_DEVICE, or PAGER_ERROR_OUT_OF_MEMORY, if the driver fails.
  int CountDevices() const;
  virtual std::string UuidOf(int ordinal) const = 0;
  // Nothing unless the device runs under WDDM, Windows' driver model. Zero if the driver does not
  // say which adapter it is.
  std::optional<wddm::Luid> AdapterOf(int ordinal) const {
    return VideoAdapter::MayExist(library_) ? ReadLuid(FindDevice(ordinal)) : std::nullopt;
  }
  // With no ordinal: the device of `own`, or else the thread's current one. Returns the ordinal.
  virtual int Bind(std::optional<int> ordinal, Context own) = 0;
  virtual Claims ReadClaims() const = 0;

  // Runs `call` on the bound device, and leaves the thread as it was, even if that throws.
  template <typename Call>
  Outcome Run(Call call) const {
    const Visit visit = Enter();
    Outcome outcome = visit.entering;
    const absl::Cleanup leave = [&] { Leave(visit, outcome.result); };
    if (outcome.result == kSuccess) outcome = call();
    return outcome;
  }
  // Entering for good saves a thread of ours from switching around every call.
  virtual Visit Enter() const = 0;

  virtual bool LosesDevice(Result result) const { return IsSticky(result); }

  // Such as "cuMemCreate failed with CUDA_ERROR_OUT_OF_MEMORY (2)".
  std::string Describe(Outcome outcome) const;

 protected:
  virtual void Leave(const Visit& visit, Result result) const = 0;
  virtual const char* NameOfError(Result result) const = 0;
  virtual std::optional<wddm::Luid> ReadLuid(int device) const = 0;

  void Require(Outcome outcome) const;
  // The driver's handle of that device.
  int FindDevice(int ordinal) const;
  bool Attribute(int attribute, int device) const;

 private:
  const Library library_;
};

// Load and initialize the driver, or throw PAGER_ERROR_NO_DEVICE.
std::unique_ptr<Driver> LoadCuda();
std::unique_ptr<Driver> LoadHip();

// Whether the process has loaded it already.
bool HasCuda();
bool HasHip();

// For calls whose failure nobody could act on, or that fail only for a moment.
template <typename Call>
Outcome Insist(Call call) {
  Outcome outcome = call();
  for (int retry = 0; retry < 2 && outcome.result != kSuccess && !IsSticky(outcome.result);
       ++retry) {
    outcome = call();
  }
  return outcome;
}

}  // namespace libpager::gpu
