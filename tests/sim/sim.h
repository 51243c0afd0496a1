// Controls the simulated GPU, which loads as the CUDA driver. All of it is thread-safe.
//
// The simulator has no thread of its own. Queued work runs only when a poll or a wait needs it, in
// a seeded order. Each call is judged when it is made, by what streams, events and the host's
// successful queries and waits have ordered, so a missing wait is reported under every schedule.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/sim/driver.h"

namespace libpager::sim {

// Faults that drivers are reported to have.
struct Bugs {
  enum class Leak { kNone, kForGood, kWhileReserved };

  bool rejects_reservations = false;  // Although it claims virtual memory.
  uint64_t refused_access_bytes = 0;  // Setting access fails for mappings of this size,
  bool refuses_mixed_sizes = false;   // or where a reservation's mappings differ in size.
  Leak leak = Leak::kNone;            // Of released memory.
  // One unmap over several mappings, or a release before the unmap, breaks freeing the range.
  bool fragile_ranges = false;
  bool loses_first_write = false;  // Through a fresh mapping.
  bool unmap_waits = false;        // For the whole device.
  bool incoherent_aliases = false;
};

struct Config {
  std::string name = "Simulated GPU";
  int version = 13000;          // Of the driver. From 50000000 on, of the ROCm that it plays.
  int compute_capability = 90;  // PTX for a later one does not load. With 0, nothing does.
  bool integrated = false;
  // Windows' driver model. The process has a budget, which the driver's free memory does not show,
  // and allocations above it succeed. Work waits in a batch until its stream is queried, or a call
  // blocks on it.
  bool wddm = false;
  bool has_adapter = true;   // Without one, as in a virtual machine, the budget is what is free.
  int percent_from_ram = 0;  // Of an APU's memory. The firmware sets the rest aside.
  Bugs bugs;

  uint64_t seed = 1;
  int devices = 1;                 // From 0 to 64.
  uint64_t memory = 16ULL << 30;   // Of each device.
  std::vector<uint64_t> memories;  // Of each card, if they differ.
  // Unless this is 0, a display takes that part of the first device and returns it, again and
  // again.
  uint64_t display_part = 0;
  cuda::Result full_error = cuda::kOutOfMemory;  // When a device has no room.
  std::vector<int> cards;  // Which each device is. By default, the first ones in order.
  uint64_t address_space = 1ULL << 47;   // Shared by all devices.
  uint64_t pinnable_bytes = 1ULL << 47;  // Registered, allocated and host-located together.
  uint64_t granularity = 2ULL << 20;     // A power of two.
  uint64_t recommended_granules = 1;     // How many of those the driver recommends.
  bool virtual_memory = true;
  bool host_virtual_memory = true;  // Whether cuMemCreate takes a location on the host.
  bool read_only_registration = true;
  bool stream_ids = true;  // Whether cuStreamGetId exists.
  // Hash pinned sources when queued and when read. Read-only registrations are left out, since
  // other processes may change the files behind them.
  bool check_sources = true;
  // The encoder of packed pages gets one bit wrong.
  bool spoils_packing = false;
  // The shim's hash gives the same for all contents.
  bool spoils_fingerprints = false;
  // Print each violation and raise the sticky error 700, for programs that cannot ask for them.
  bool fatal_violations = false;
};

// A machine by its name in profiles.cc. An unknown name ends the process.
PAGER_SIM_EXPORT Config Profile(std::string_view name);

// Starts afresh. Returns false and changes nothing if anything is live or `config` is invalid.
// Until the first Reset, violations are fatal and the settings come from PAGER_SIM_PROFILE,
// CUDA_VISIBLE_DEVICES, PAGER_SIM_SEED, PAGER_SIM_DEVICES, PAGER_SIM_MEMORY and
// PAGER_SIM_GRANULARITY (sizes such as 65536, 64k, 2GiB).
[[nodiscard]] PAGER_SIM_EXPORT bool Reset(const Config& config = {});

// A kernel that every module has, besides the product's. Its parameters are (Pointer from, uint64_t
// bytes, Pointer to, uint32_t passes, uint32_t flags), and it writes the 64-bit checksum of the
// bytes at `from` to `to`. It takes 5 microseconds, and for each pass, of which there is at least
// one, a nanosecond for every 50 bytes on the host and every 3000 on a device.
inline constexpr char kTouchKernel[] = "sim_touch";
inline constexpr uint32_t kTouchIndirect = 1;   // `from` holds the address of the bytes.
inline constexpr uint32_t kTouchIncrement = 2;  // After summing, it adds 1 to each byte.

// Violations.

enum class Offence {
  kReadAfterWrite,    // A read that is not ordered after a queued write of the same bytes.
  kWriteAfterRead,    // A write that is not ordered after a queued read.
  kWriteAfterWrite,   // A write that is not ordered after a queued write.
  kSourceChanged,     // The CPU changed pinned memory that queued work had yet to read.
  kUnmapInUse,        // Unmap of a mapping that queued work may still use.
  kReleaseInUse,      // The last reference went while queued work may still use the memory.
  kAddressFreeInUse,  // A reservation was freed while queued work may still use it.
  kIllegalAddress,    // Unmapped or inaccessible memory. Always raises the sticky error 700.
  kStaleHandle,       // A destroyed or unknown stream, event, module or memory handle.
  kSpill,             // Under WDDM, an allocation that the budget has no room for.
  kOverPinned,        // Under WDDM, asking to pin more than the adapter's budget for that.
  kUnflushedWait,     // Under WDDM, a query of an event that is still in a batch.
};

struct Violation {
  Offence offence;
  std::string message;
};
PAGER_SIM_EXPORT std::ostream& operator<<(std::ostream& out, Offence offence);
PAGER_SIM_EXPORT std::ostream& operator<<(std::ostream& out, const Violation& violation);

// Those since the last call, up to the first thousand.
PAGER_SIM_EXPORT std::vector<Violation> TakeViolations();

// Accounting.

// `Live() == Resources{}` means that nothing leaked.
struct Resources {
  uint64_t device_bytes = 0;
  uint64_t handles = 0;
  uint64_t mappings = 0;
  uint64_t reservations = 0;
  uint64_t reserved_bytes = 0;
  uint64_t device_allocations = 0;  // From cuMemAlloc and its kin.
  uint64_t pools = 0;               // From cuMemPoolCreate.
  uint64_t streams = 0;
  uint64_t events = 0;
  uint64_t registrations = 0;
  uint64_t registered_bytes = 0;
  uint64_t pinned_allocations = 0;
  uint64_t pinned_bytes = 0;
  uint64_t modules = 0;
  uint64_t primary_retains = 0;
  uint64_t contexts = 0;  // From cuCtxCreate.
  uint64_t adapters = 0;
  // Objects that went only because their context did. These are leaks, but do not prevent a Reset.
  uint64_t abandoned = 0;

  bool operator==(const Resources&) const = default;
};
PAGER_SIM_EXPORT std::ostream& operator<<(std::ostream& out, const Resources& resources);

PAGER_SIM_EXPORT Resources Live();
PAGER_SIM_EXPORT uint64_t DeviceBytes(int device = 0);
PAGER_SIM_EXPORT uint64_t PeakDeviceBytes(int device = 0);
PAGER_SIM_EXPORT void ResetPeakDeviceBytes();
// What cuMemCreate has placed on the host.
PAGER_SIM_EXPORT uint64_t HostLocatedBytes();
// Whether `address` is mapped to host memory, be it host-located, pinned or registered.
PAGER_SIM_EXPORT bool IsOnHost(cuda::Pointer address);

// Calls since the last Reset, failed ones included. An unknown name aborts.
PAGER_SIM_EXPORT uint64_t Calls();
PAGER_SIM_EXPORT uint64_t Calls(std::string_view name);

// The calling thread's waits for a whole device or context: cuMemFree, cuMemFreeHost,
// cuMemHostUnregister and cuCtxSynchronize.
PAGER_SIM_EXPORT uint64_t DeviceWideWaits();

// The virtual time at which the latest work that the host has seen complete ended.
PAGER_SIM_EXPORT uint64_t VirtualNanoseconds();

// Faults.

struct Fault {
  std::string name;       // Empty: any call but cuGetErrorName and a change of capture mode.
  uint64_t nth = 1;       // 1 is the next such call.
  bool for_good = false;  // The function that failed keeps failing.
  // By default, out of memory from calls that allocate, and kUnknown from the rest.
  cuda::Result error = cuda::kSuccess;
  bool sticky = false;   // Instead, InjectStickyError() just before that call.
  uint64_t repeats = 0;  // How many of the function's next calls fail too.
};

// Replaces any earlier fault. The failed call has no effect, even if it is a free.
PAGER_SIM_EXPORT void InjectFault(const Fault& fault);
// The name of the call that the fault failed, if it has.
PAGER_SIM_EXPORT std::optional<std::string> FiredFault();
PAGER_SIM_EXPORT void ClearFault();

// Drops all queued work. Until Reset, calls return `error`, though frees still release. As on real
// hardware, cuGetErrorName and the calls on the thread's context stack keep working.
PAGER_SIM_EXPORT void InjectStickyError(cuda::Result error = kIllegalAddress);

// Frees a range that Bugs::fragile_ranges has broken, so that a Reset is possible.
PAGER_SIM_EXPORT void FreeBrokenRange(cuda::Pointer address);

// Sets how much of a device another process holds. Returns false if that much is not free.
[[nodiscard]] PAGER_SIM_EXPORT bool SetForeignBytes(uint64_t bytes, int device = 0);

// Under WDDM, lowers the budget to this. It is otherwise most of what others leave.
PAGER_SIM_EXPORT void LimitVideoBudget(uint64_t bytes, int device = 0);

// Lets only that much more be pinned than is now.
PAGER_SIM_EXPORT void LeavePinnable(uint64_t bytes);

// Order. Waits and frees that need held work block, as on real hardware, until another thread
// lets that work go.

// Holds the work that is queued on a stream from now on, until it is opened or destroyed.
class Gate {
 public:
  PAGER_SIM_EXPORT explicit Gate(cuda::StreamHandle stream);
  ~Gate() { Open(); }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  PAGER_SIM_EXPORT void Open();

 private:
  uint64_t id_ = 0;
};

// Has each such call run `work` first, as if it were that slow. It may call the driver.
PAGER_SIM_EXPORT void BeforeEach(std::string_view name, std::function<void()> work);
// The same, once the call has had its effect.
PAGER_SIM_EXPORT void AfterEach(std::string_view name, std::function<void()> work);

PAGER_SIM_EXPORT void StallCopies();
PAGER_SIM_EXPORT void ReleaseCopies();

// How many polls and waits have found their work held.
PAGER_SIM_EXPORT uint64_t BlockedPolls();
// Blocks until BlockedPolls() reaches `total`, or some thread is blocked in a wait. Returns false
// after a minute, so that a broken test fails and does not hang.
[[nodiscard]] PAGER_SIM_EXPORT bool AwaitBlockedPolls(uint64_t total = BlockedPolls() + 1);

// Runs all work that is not held, and returns whether none is left. This orders nothing: the judge
// still expects the program to learn for itself that the work is complete.
PAGER_SIM_EXPORT bool Drain();
PAGER_SIM_EXPORT uint64_t PendingOperations();
// Under WDDM, whether any work is still in a batch.
PAGER_SIM_EXPORT bool HasUnflushedWork();

// Read and write device memory as it is now, unjudged. They return false if it is not all mapped.
[[nodiscard]] PAGER_SIM_EXPORT bool Peek(cuda::Pointer address, void* bytes, size_t size);
[[nodiscard]] PAGER_SIM_EXPORT bool Poke(cuda::Pointer address, const void* bytes, size_t size);

}  // namespace libpager::sim
