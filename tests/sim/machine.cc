#include "tests/sim/machine.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>

namespace libpager::sim {
namespace {

constexpr size_t kMaxViolations = 1000;
constexpr std::chrono::minutes kPatience{1};

uint64_t Minus(uint64_t from, uint64_t taken) { return from - std::min(from, taken); }

const char* Verb(bool writes) { return writes ? "write" : "read"; }

Offence RaceBetween(const Touch& earlier, const Touch& later) {
  if (!later.writes) return Offence::kReadAfterWrite;
  return earlier.writes ? Offence::kWriteAfterWrite : Offence::kWriteAfterRead;
}

}  // namespace

Machine::Machine(const Config& settings, std::mutex& mutex)
    : config(settings),
      random(settings.seed),
      scheduler(random.Next()),
      usage(settings.devices),
      mutex_(mutex) {}

uint64_t Machine::TotalBytes(int device) const {
  return config.memories.empty() ? config.memory : config.memories[CardOf(device)];
}

uint64_t Machine::FreeBytes(int device) const {
  const DeviceUsage& taken = usage[device];
  return Minus(TotalBytes(device), taken.used + taken.foreign + taken.display + taken.leaked);
}

uint64_t Machine::BudgetWithNoDisplay(int device) const {
  const uint64_t left = Minus(TotalBytes(device), usage[device].foreign);
  return config.has_adapter ? std::min(left - left / 16, usage[device].budget_limit) : left;
}

uint64_t Machine::VideoBudget(int device) const {
  return Minus(BudgetWithNoDisplay(device), usage[device].display);
}

// No program can help it if the display moves between its look at the budget and its allocation.
bool Machine::AskForRoom(int device, uint64_t size) {
  if (!config.wddm) return size <= FreeBytes(device);
  if (const uint64_t room = Minus(BudgetWithNoDisplay(device), usage[device].used); size > room) {
    Report(Offence::kSpill, "%" PRIu64 " bytes are allocated where the budget leaves %" PRIu64,
           size, room);
  }
  return true;
}

bool Machine::AskToPin(uint64_t size) {
  const uint64_t room = pinnable_bytes - pinned_bytes;
  if (size > room && config.wddm && config.has_adapter) {
    Report(Offence::kOverPinned,
           "%" PRIu64 " bytes are to be pinned where the budget leaves %" PRIu64, size, room);
  }
  return size <= room;
}

void Machine::TickDisplay() {
  constexpr uint64_t kCallsPerChange = 500;
  if (config.display_part == 0 || usage.empty() || ++ticks_ % kCallsPerChange != 0) return;
  uint64_t& display = usage[0].display;
  display = display > 0 ? 0 : std::min(TotalBytes(0) / config.display_part, FreeBytes(0));
}

std::shared_ptr<Memory> Machine::Allocate(int device, uint64_t size) {
  if (device == Memory::kHostLocated ? !AskToPin(size) : !AskForRoom(device, size)) return nullptr;
  auto memory = Memory::OnDevice(device, size, random.Next());
  if (!memory) return nullptr;
  if (!memory->on_device()) {
    pinned_bytes += size;
    host_located_bytes += size;
    return memory;
  }
  usage[device].used += size;
  usage[device].peak = std::max(usage[device].peak, usage[device].used);
  return memory;
}

void Machine::Release(Memory& memory) {
  if (--memory.references > 0) return;
  JudgeFree(Offence::kReleaseInUse, "memory is released", memory.users);
  if (memory.on_device()) {
    usage[memory.device()].used -= memory.size();
  } else {
    pinned_bytes -= memory.size();
    host_located_bytes -= memory.size();
  }
}

Pieces Machine::Resolve(const char* what, const Timeline& timeline, int device,
                        const Operand& operand) {
  const AddressSpace::Run run = addresses.Covering(operand.address, operand.size);
  const char* problem = run.empty() && operand.size > 0 ? "are not all mapped" : nullptr;
  Pieces pieces;
  for (const auto& entry : run) {
    const uint64_t allowed = operand.writes ? entry.second.writers : entry.second.readers;
    if ((allowed >> device & 1) == 0) problem = "its device has no such access to";
    pieces.push_back(Clip(entry, operand.address, operand.size));
  }
  if (problem == nullptr) return pieces;
  Report(Offence::kIllegalAddress,
         "%s on stream %" PRIu64 " would %s %" PRIu64 " bytes at %#" PRIx64 ", which %s", what,
         timeline.id, Verb(operand.writes), operand.size, operand.address, problem);
  Lose(kIllegalAddress);
  return {};
}

void Machine::Judge(const char* what, const Timeline& timeline, const Operand& operand) {
  bool reported = false;
  for (auto& [start, mapping] : addresses.Covering(operand.address, operand.size)) {
    const uint64_t first = std::max(operand.address, start);
    const Touch touch{.begin = first - start,
                      .end = std::min(operand.address + operand.size - start, mapping.size),
                      .writes = operand.writes,
                      .address = first,
                      .stream = timeline.id,
                      .stamp = timeline.latest()};
    if (!mapping.on_host()) {
      mapping.users.Add(touch);
      mapping.reservation->users.Add(touch);
      mapping.memory->users.Add(touch);
    }
    if (mapping.memory->read_only()) continue;
    Touch rival;
    if (!mapping.memory->history.Add(touch, timeline.clock, scheduler, rival) || reported) continue;
    reported = true;
    Report(RaceBetween(rival, touch),
           "%s on stream %" PRIu64 " would %s %" PRIu64 " bytes at %#" PRIx64
           " with nothing to order it after stream %" PRIu64 "'s %s of %" PRIu64
           " bytes at %#" PRIx64 ", in the same %s memory",
           what, touch.stream, Verb(touch.writes), touch.end - touch.begin, touch.address,
           rival.stream, Verb(rival.writes), rival.end - rival.begin, rival.address,
           mapping.memory->on_device() ? "device" : "host");
  }
}

void Machine::JudgeFree(Offence offence, const char* action, const Users& users) {
  const Touch* touch = users.Unfinished(scheduler);
  if (touch == nullptr) return;
  Report(offence, "%s while stream %" PRIu64 " may still %s %" PRIu64 " bytes at %#" PRIx64, action,
         touch->stream, Verb(touch->writes), touch->end - touch->begin, touch->address);
}

Clock Machine::Finish(Clock target) {
  Flush(target);
  if (scheduler.RunUntil(target)) return target;
  NoteBlockedPoll();
  ++blocked_threads_;
  std::unique_lock lock(mutex_, std::adopt_lock);
  changed_.wait(lock, [&] { return scheduler.RunUntil(target); });
  lock.release();
  --blocked_threads_;
  return target;
}

void Machine::NoteBlockedPoll() {
  ++blocked_polls;
  Wake();
}

bool Machine::AwaitBlockedPolls(uint64_t total) {
  std::unique_lock lock(mutex_, std::adopt_lock);
  const bool reached = changed_.wait_for(
      lock, kPatience, [&] { return blocked_polls >= total || blocked_threads_ > 0; });
  lock.release();
  return reached;
}

void Machine::CallOut(const std::function<void()>& function) {
  mutex_.unlock();
  function();
  mutex_.lock();
  Wake();
}

void Machine::Report(Offence offence, const char* format, ...) {
  char message[512];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  if (violations.size() < kMaxViolations) violations.push_back({offence, message});
  if (!config.fatal_violations) return;
  std::fprintf(stderr, "simulated GPU (seed %" PRIu64 "): %s\n", config.seed, message);
  Lose(kIllegalAddress);
}

void Machine::Lose(Result error) {
  if (sticky_error == kSuccess) sticky_error = error;
  scheduler.Abandon();
  Wake();
}

}  // namespace libpager::sim
