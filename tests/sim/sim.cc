#include "tests/sim/sim.h"

#include <ostream>
#include <utility>

#include "tests/sim/state.h"

namespace libpager::sim {
namespace {

// Guarded by the driver's lock. It outlasts a Reset, as a Gate may.
uint64_t gates_made = 0;

Pieces PiecesAt(Driver& driver, Pointer address, size_t size) {
  Pieces pieces;
  for (const auto& entry : driver.addresses.Covering(address, size)) {
    pieces.push_back(Clip(entry, address, size));
  }
  return pieces;
}

void SetCopiesStalled(bool stalled) {
  const LockedDriver driver;
  driver->scheduler.set_copies_stalled(stalled);
  driver->Wake();
}

}  // namespace

bool Reset(const Config& config) { return LockedDriver().Replace(config); }

std::ostream& operator<<(std::ostream& out, Offence offence) {
  constexpr const char* kNames[] = {"read after write",    "write after read",
                                    "write after write",   "source changed",
                                    "unmap in use",        "release in use",
                                    "address free in use", "illegal address",
                                    "stale handle",        "spill",
                                    "over-pinned",         "unflushed wait"};
  return out << kNames[static_cast<size_t>(offence)];
}

std::ostream& operator<<(std::ostream& out, const Violation& violation) {
  return out << violation.offence << ": " << violation.message;
}

std::vector<Violation> TakeViolations() { return std::exchange(LockedDriver()->violations, {}); }

std::ostream& operator<<(std::ostream& out, const Resources& resources) {
  const std::pair<const char*, uint64_t> counts[] = {
      {"device bytes", resources.device_bytes},
      {"handles", resources.handles},
      {"mappings", resources.mappings},
      {"reservations", resources.reservations},
      {"reserved bytes", resources.reserved_bytes},
      {"device allocations", resources.device_allocations},
      {"pools", resources.pools},
      {"streams", resources.streams},
      {"events", resources.events},
      {"registrations", resources.registrations},
      {"registered bytes", resources.registered_bytes},
      {"pinned allocations", resources.pinned_allocations},
      {"pinned bytes", resources.pinned_bytes},
      {"modules", resources.modules},
      {"primary retains", resources.primary_retains},
      {"contexts", resources.contexts},
      {"adapters", resources.adapters},
      {"abandoned with their context", resources.abandoned}};
  const char* separator = "";
  out << '{';
  for (const auto& [name, count] : counts) {
    if (count != 0) out << std::exchange(separator, ", ") << name << ": " << count;
  }
  return out << '}';
}

Resources Live() { return LockedDriver()->Count(); }
uint64_t DeviceBytes(int device) { return LockedDriver()->usage.at(device).used; }
uint64_t PeakDeviceBytes(int device) { return LockedDriver()->usage.at(device).peak; }

void ResetPeakDeviceBytes() {
  const LockedDriver driver;
  for (DeviceUsage& usage : driver->usage) usage.peak = usage.used;
}

uint64_t HostLocatedBytes() { return LockedDriver()->host_located_bytes; }

bool IsOnHost(Pointer address) {
  const LockedDriver driver;
  const Pieces pieces = PiecesAt(*driver, address, 1);
  return !pieces.empty() && !pieces[0].memory->on_device();
}

uint64_t Calls() { return LockedDriver()->calls.total(); }
uint64_t Calls(std::string_view name) { return LockedDriver()->calls.count(CallNamed(name)); }
uint64_t DeviceWideWaits() { return LockedDriver()->device_wide_waits[std::this_thread::get_id()]; }
uint64_t VirtualNanoseconds() { return LockedDriver()->scheduler.observed().nanoseconds(); }

void InjectFault(const Fault& fault) { LockedDriver()->calls.Inject(fault); }

std::optional<std::string> FiredFault() {
  const std::optional<Call> call = LockedDriver()->calls.fired();
  if (!call) return std::nullopt;
  return NameOf(*call);
}

void BeforeEach(std::string_view name, std::function<void()> work) {
  LockedDriver()->calls.before(CallNamed(name)) = std::move(work);
}

void AfterEach(std::string_view name, std::function<void()> work) {
  LockedDriver()->calls.after(CallNamed(name)) = std::move(work);
}

void ClearFault() { LockedDriver()->calls.ClearFault(); }
void InjectStickyError(Result error) { LockedDriver()->Lose(error); }

void FreeBrokenRange(Pointer address) { LockedDriver()->addresses.Unreserve(address); }

void LimitVideoBudget(uint64_t bytes, int device) {
  LockedDriver()->usage.at(device).budget_limit = bytes;
}

void LeavePinnable(uint64_t bytes) {
  const LockedDriver driver;
  driver->pinnable_bytes = driver->pinned_bytes + bytes;
}

bool SetForeignBytes(uint64_t bytes, int device) {
  const LockedDriver driver;
  DeviceUsage& usage = driver->usage.at(device);
  if (bytes > driver->TotalBytes(device) - usage.used) return false;
  usage.foreign = bytes;
  return true;
}

Gate::Gate(StreamHandle stream) {
  const LockedDriver driver;
  if (driver->sticky_error != kSuccess) return;
  StreamState* state = nullptr;
  if (FromOpaque(stream) <= kPerThreadStream ? driver->CheckContext() != kSuccess
                                             : !driver->streams.contains(FromOpaque(stream))) {
    driver->Report(Offence::kStaleHandle, "a gate was given %p, which is no stream here", stream);
    return;
  }
  driver->FindStream(stream, state);
  id_ = ++gates_made;
  driver->scheduler.CloseGate(id_);
  driver->Enqueue(*state, {.gate = id_});
}

void Gate::Open() {
  const LockedDriver driver;
  if (driver->forked) return;
  driver->scheduler.OpenGate(id_);
  driver->Wake();
}

void StallCopies() { SetCopiesStalled(true); }
void ReleaseCopies() { SetCopiesStalled(false); }

uint64_t BlockedPolls() { return LockedDriver()->blocked_polls; }
bool AwaitBlockedPolls(uint64_t total) { return LockedDriver()->AwaitBlockedPolls(total); }

bool Drain() {
  const LockedDriver driver;
  return driver->scheduler.RunUntil(Clock(driver->scheduler.issued()));
}

uint64_t PendingOperations() { return LockedDriver()->scheduler.pending(); }

bool HasUnflushedWork() {
  const LockedDriver driver;
  return driver->IsBatched(driver->scheduler.issued());
}

bool Peek(Pointer address, void* bytes, size_t size) {
  const LockedDriver driver;
  const Pieces pieces = PiecesAt(*driver, address, size);
  Gather(pieces, bytes);
  return size == 0 || !pieces.empty();
}

bool Poke(Pointer address, const void* bytes, size_t size) {
  const LockedDriver driver;
  const Pieces pieces = PiecesAt(*driver, address, size);
  Scatter(bytes, pieces);
  return size == 0 || !pieces.empty();
}

}  // namespace libpager::sim
