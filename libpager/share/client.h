#pragma once

#include <condition_variable>
#include <set>
#include <thread>

#include "libpager/base/log.h"
#include "libpager/os/clock.h"
#include "libpager/os/socket.h"
#include "libpager/share/slot.h"

namespace libpager::share {

struct Offer {
  Note note;
  Descriptor frame;  // With kOffer.
};

// Collects what a member has to say about shared frames.
struct Speech {
  void Say(const Note& note, int descriptor = -1, std::shared_ptr<const void> owner = nullptr) {
    parcels.push_back({std::string(BytesOf(note)), descriptor, std::move(owner)});
    if (note.verb == Note::Verb::kGive) given += note.bytes;
  }

  bool is_grant_final = false;  // The daemon knows our need, and has no more to grant.
  std::deque<Parcel> parcels;
  Bytes given = 0;
  bool is_waiting = false;  // For a lease or a fence, after which it has more to say.
};

// What takes part in the daemon's division of a device: a pager, or the shim. Its methods are
// called from the client's thread, and must not wait for the device.
class Member {
 public:
  struct State {
    Bytes working_set = 0;
    Bytes wanted = 0;
    Bytes held = 0;    // With all that it may take under its present budget.
    Bytes shared = 0;  // Beside that.
    bool has_queued_work = false;
    Bytes device_free = 0;
    Bytes device_total = 0;
  };

  virtual void AdoptThread() noexcept = 0;
  // From now on it takes no more than `bytes`, or than a working set that it has had room for, and
  // gives back the rest as soon as it can. `ceiling` is the most that it could ever be granted.
  virtual void Obey(Bytes bytes, Bytes ceiling) = 0;
  // The daemon has ended, and no grant binds it until the next one's.
  virtual void RunAlone() { Obey(kUnlimited, kUnlimited); }
  // Gives back what it can even of its working set.
  virtual void Release() = 0;
  // Also fills in the slot's statistics.
  virtual State Look(Slot& slot) = 0;

  // For a member that shares frames. What it gives comes off its grant.
  virtual void Hear(std::span<const Offer> /*notes*/) {}
  virtual void Speak(Speech& /*speech*/) {}
  // A new daemon knows none of its models, and counts their shared frames as its own.
  virtual void StartOver() {}

 protected:
  ~Member() = default;
};

// A member's link to the daemon. It outlives the daemon, and joins the next. In between, the member
// keeps to its last grant for as long as a restart may take, and then runs alone. Thread-safe.
class Client {
 public:
  // Null if there is no daemon to join, unless PAGER_REQUIRE_DAEMON is set: then it throws. The
  // member must take no memory before its first grant.
  static std::unique_ptr<Client> Join(Member& member, const std::string& device, Log& log,
                                      Seconds patience);
  ~Client();

  // To be kept at the bytes that the member has on the device.
  std::atomic<uint64_t>& meter() const { return slot_->device_bytes; }

  // Cheap enough for every pin. It talks to nobody, but wakes the client's thread after a pause.
  void NoteUse() {
    if (is_used_.load(std::memory_order_relaxed)) return;
    is_used_ = true;
    if (is_idle_) bell_.Ring();
  }
  void NoteChange() const { bell_.Ring(); }

  // Waits until the member has obeyed a grant of `bytes`, and returns whether it has. A working set
  // is taken even from busier clients; otherwise the wait ends once the member has its share.
  enum class Urgency { kWorkingSet, kWish };
  bool Ask(Bytes bytes, Urgency urgency);

  // Waits for the frames that others have of a model that the member has just opened, for as long
  // as they keep coming.
  void AwaitFrames(uint64_t model);

  // Why a working set was not granted.
  std::string DescribeRefusal(Bytes bytes);

 private:
  struct Asking {
    Bytes bytes;
    Urgency urgency;
    std::optional<uint64_t> sent_in;  // The number of the need that carried it.
  };

  Client(Member& member, Hello hello, std::string path, Log& log, Seconds patience);

  void Connect();
  void Run();
  void Turn();
  void LoseDaemon();
  void RunAloneIfDue();
  bool Receive();
  void Hear(std::span<const Offer> notes);
  void Speak();
  void Obey(Grant grant);
  Need Survey(Bytes* shared = nullptr);
  void SendNeed();
  Seconds NextPause();

  Member& member_;
  Log& log_;
  const std::string path_;
  const Seconds patience_;
  const MappedSlot slot_;
  const Bell bell_;
  std::atomic<bool> is_used_ = false;
  std::atomic<bool> is_idle_ = true;
  std::atomic<bool> is_stopping_ = false;

  // Of the client's thread alone, once that runs.
  Socket socket_;
  Hello hello_;
  Need sent_;
  bool must_send_ = false;
  std::deque<Parcel> outbox_;  // Notes, which go before any later need.
  bool is_greeting_ = false;   // This daemon has granted nothing yet.
  bool is_waiting_ = false;
  std::optional<Clock::time_point> alone_from_;  // While it waits for a new daemon.
  Bytes given_ = 0;
  Bytes bound_ = 0;
  bool is_released_ = false;
  bool was_refused_ = false;
  Clock::time_point last_use_{};
  Clock::time_point last_survey_ = Clock::now();
  Bytes uploaded_ = 0;
  Seconds giving_pause_{};

  Mutex mutex_;
  std::condition_variable_any changed_;
  Grant grant_ ABSL_GUARDED_BY(mutex_);
  bool is_connected_ ABSL_GUARDED_BY(mutex_) = false;
  std::set<Asking*> askings_ ABSL_GUARDED_BY(mutex_);
  uint64_t notes_heard_ ABSL_GUARDED_BY(mutex_) = 0;
  std::set<uint64_t> ready_models_ ABSL_GUARDED_BY(mutex_);

  std::thread thread_;
};

// Its next message, or an empty one once it has closed. Throws as RequireNoRefusal does, and
// PAGER_ERROR_STALLED.
std::string AwaitMessage(const Socket& socket, Seconds patience);

}  // namespace libpager::share
