#include "libpager/share/client.h"

#include <algorithm>
#include <charconv>

#include "libpager/base/options.h"
#include "libpager/os/path.h"
#include "libpager/os/process.h"

namespace libpager::share {
namespace {

constexpr Seconds kLongestPatience{5};
constexpr Seconds kBusyPause{0.1};  // Also between tries to find a new daemon.
constexpr Seconds kIdlePause{1};    // An idle client still watches what other programs take.
constexpr Seconds kShortestPause{500e-6};
constexpr Seconds kTimeToOffer{1};
constexpr std::chrono::seconds kTimeToRestart{5};
constexpr size_t kMostOffers = 64;  // Each takes one of the program's descriptors.

int32_t ParsePriority(std::string_view text) {
  int32_t priority = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), priority);
  if (error != std::errc() || end != text.data() + text.size()) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "'{}' is not a whole number", Printable(text));
  }
  return priority;
}

Hello Introduce(const std::string& device) {
  std::string name = ProgramName();
  std::optional<int32_t> priority;
  Override("PAGER_NAME", name, [](const char* text) { return text; });
  Override("PAGER_PRIORITY", priority, ParsePriority);
  return {.name = Name(name),
          .device = Name(device),
          .has_priority = priority.has_value(),
          .priority = priority.value_or(0)};
}

}  // namespace

std::string AwaitMessage(const Socket& socket, Seconds patience) {
  Socket::Message message;
  for (const auto deadline = Clock::now() + patience; Clock::now() < deadline;) {
    Watch watch{socket.descriptor()};
    WaitForAny({&watch, 1}, deadline - Clock::now());
    const Socket::State state = socket.Receive(kLongestMessage, message);
    if (state == Socket::State::kClosed) return {};
    if (state == Socket::State::kLater) continue;
    RequireNoRefusal(message.bytes);
    return std::move(message.bytes);
  }
  Fail(PAGER_ERROR_STALLED, "pagerd has not answered for {}", FormatDuration(patience));
}

std::unique_ptr<Client> Client::Join(Member& member, const std::string& device, Log& log,
                                     Seconds patience) {
  bool is_required = false;
  Override("PAGER_REQUIRE_DAEMON", is_required, ParseSwitch);
  const Hello hello = Introduce(device);
  const std::optional<std::string> path = SocketPath();
  if (!is_required && (!path || StatusOf(*path).kind == PathStatus::Kind::kMissing)) {
    if (path != UsualSocketPath() && path)
      log.Info(Format("no daemon listens at {}", Printable(*path)));
    return nullptr;
  }
  try {
    if (!path) Fail(PAGER_ERROR_IO, "{}", WhyNoSocket());
    std::unique_ptr<Client> client(
        new Client(member, hello, *path, log, std::min(patience, kLongestPatience)));
    client->Connect();
    const std::optional<Grant> first =
        Read<Grant>(AwaitMessage(client->socket_, client->patience_));
    if (!first) Fail(PAGER_ERROR_IO, "pagerd closed the connection");
    client->Obey(*first);
    client->thread_ = std::thread(&Client::Run, client.get());
    return client;
  } catch (const Error& error) {
    if (is_required)
      Fail(PAGER_ERROR_NO_DEVICE, "PAGER_REQUIRE_DAEMON is set, and: {}", error.what());
    log.Warn(Format("running without the daemon: {}", error.what()));
    return nullptr;
  }
}

Client::Client(Member& member, Hello hello, std::string path, Log& log, Seconds patience)
    : member_(member), log_(log), path_(std::move(path)), patience_(patience), hello_(hello) {}

Client::~Client() {
  is_stopping_ = true;
  bell_.Ring();
  if (thread_.joinable()) thread_.join();
}

// A new daemon counts from the start, and learns from the need what we hold.
void Client::Connect() {
  Socket socket = Socket::Connect(path_);
  {
    const Lock lock(mutex_);
    grant_.number = grant_.answers = grant_.releases = 0;
  }
  Bytes shared = 0;
  hello_.need = Survey(&shared);
  hello_.need.bound += shared;
  hello_.need.number = sent_.number + 1;
  sent_ = hello_.need;
  const Descriptor process = WatchThisProcess();
  const std::array descriptors{slot_.descriptor(), process.get()};
  // If this fails the daemon has closed, and the reason is waiting to be read.
  socket.Send(BytesOf(hello_), std::span(descriptors).first(process ? 2 : 1));
  socket_ = std::move(socket);
  is_greeting_ = true;
}

void Client::Run() {
  member_.AdoptThread();
  while (!is_stopping_) {
    std::array watches{Watch{bell_.descriptor()},
                       Watch{socket_.descriptor(), must_send_ || !outbox_.empty()}};
    WaitForAny(watches, NextPause());
    bell_.Clear();
    for (const auto step : {&Client::Turn, &Client::RunAloneIfDue}) {
      try {
        if (!is_stopping_) (this->*step)();
      } catch (const std::exception& error) {
        must_send_ = false;
        log_.Debug(Format("no word with the daemon: {}", error.what()));
      }
    }
  }
}

void Client::Turn() {
  if (socket_ && !Receive()) return LoseDaemon();
  if (!socket_) return Connect();
  SendNeed();
  if (outbox_.empty()) Speak();
}

void Client::LoseDaemon() {
  socket_ = {};
  outbox_.clear();
  must_send_ = false;
  {
    const Lock lock(mutex_);
    if (!std::exchange(is_connected_, false)) return;
  }
  changed_.notify_all();
  alone_from_ = Clock::now() + kTimeToRestart;
  log_.Warn("the daemon has gone; going on without it until a new one starts");
}

// A program that cannot work within its last grant does not wait for a restart.
void Client::RunAloneIfDue() {
  if (!alone_from_) return;
  {
    const Lock lock(mutex_);
    const bool is_needed = !socket_ && std::ranges::any_of(askings_, [](const Asking* asking) {
      return asking->urgency == Urgency::kWorkingSet;
    });
    if (!is_needed && Clock::now() < *alone_from_) return;
  }
  member_.RunAlone();
  alone_from_.reset();
  bound_ = kUnlimited;
  {
    const Lock lock(mutex_);
    grant_.bytes = grant_.ceiling = kUnlimited;
  }
  changed_.notify_all();
}

void Client::Speak() {
  Speech speech;
  {
    const Lock lock(mutex_);
    if (!is_connected_) return;
    speech.is_grant_final =
        !must_send_ && grant_.answers == sent_.number && grant_.bytes >= grant_.target;
  }
  try {
    member_.Speak(speech);
  } catch (const std::exception& error) {  // What it has given by then must still be said.
    log_.Debug(Format("cannot share frames: {}", error.what()));
  }
  is_waiting_ = speech.is_waiting;
  if (speech.parcels.empty()) return;
  outbox_ = std::move(speech.parcels);
  given_ += speech.given;
  bound_ = Less(bound_, speech.given);
  {
    const Lock lock(mutex_);
    grant_.bytes = Less(grant_.bytes, speech.given);
  }
  SendNeed();
  giving_pause_ = kShortestPause;
  bell_.Ring();  // It may have more.
}

// False once the daemon has gone.
bool Client::Receive() {
  std::vector<Offer> notes;
  size_t offers = 0;
  Socket::Message message;
  Socket::State state = Socket::State::kDone;
  while (offers < kMostOffers &&
         (state = socket_.Receive(kLongestMessage, message)) == Socket::State::kDone) {
    try {
      RequireNoRefusal(message.bytes);
    } catch (const Error& error) {
      if (!std::exchange(was_refused_, true))
        log_.Warn(Format("cannot join the new daemon: {}", error.what()));
    }
    if (const std::optional<Note> note = Read<Note>(message.bytes)) {
      const bool has_frame = !message.descriptors.empty();
      notes.push_back({*note, has_frame ? std::move(message.descriptors[0]) : Descriptor()});
      offers += has_frame ? 1 : 0;
    } else if (const std::optional<Grant> grant = Read<Grant>(message.bytes)) {
      Obey(*grant);
    } else {
      return false;
    }
  }
  if (!notes.empty()) Hear(notes);
  return state != Socket::State::kClosed;
}

void Client::Hear(std::span<const Offer> notes) {
  member_.Hear(notes);
  giving_pause_ = kShortestPause;
  {
    const Lock lock(mutex_);
    notes_heard_ += notes.size();
    for (const auto& [note, frame] : notes) {
      if (note.verb == Note::Verb::kReady) ready_models_.insert(note.model);
    }
  }
  changed_.notify_all();
}

void Client::AwaitFrames(uint64_t model) {
  bell_.Ring();
  const Lock lock(mutex_);
  for (bool is_coming = true; is_coming && is_connected_ && ready_models_.erase(model) == 0;) {
    const uint64_t heard = notes_heard_;
    is_coming =
        changed_.wait_for(mutex_, kTimeToOffer, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
          return notes_heard_ != heard || !is_connected_;
        });
  }
}

void Client::Obey(Grant grant) {
  if (std::exchange(is_greeting_, false)) {
    alone_from_.reset();
    given_ = 0;
    bound_ = std::max(bound_, hello_.need.bound);
    member_.StartOver();
  }
  grant.bytes = Less(grant.bytes, given_ - grant.given);
  bound_ = std::max(bound_, grant.bytes);
  was_refused_ = false;
  member_.Obey(grant.bytes, grant.ceiling);
  uint64_t releases = 0;
  {
    const Lock lock(mutex_);
    releases = std::exchange(grant_, grant).releases;
    is_connected_ = true;
  }
  changed_.notify_all();
  giving_pause_ = kShortestPause;
  if (grant.releases == releases) return;
  is_used_ = false;
  is_released_ = true;
  member_.Release();
}

Need Client::Survey(Bytes* shared) {
  const Member::State state = member_.Look(*slot_);
  if (shared != nullptr) *shared = state.shared;
  const auto now = Clock::now();
  if (const Seconds span = now - last_survey_; span >= kBusyPause / 2) {
    const Bytes uploaded = slot_->uploaded_bytes - std::exchange(uploaded_, slot_->uploaded_bytes);
    slot_->link_bytes_per_second =
        static_cast<uint64_t>(static_cast<double>(uploaded) / span.count());
    last_survey_ = now;
  }
  if (is_used_.exchange(false)) {
    is_released_ = false;
    last_use_ = now;
  }
  // A program may queue seconds of work, and then only wait for it.
  if (state.has_queued_work) last_use_ = now;

  const Lock lock(mutex_);
  bound_ = std::min(bound_, std::max(state.held, grant_.bytes));
  const bool free_has_moved = HasMoved(sent_.device_free, state.device_free, state.device_total);
  Need need{.number = sent_.number,
            .obeyed = grant_.number,
            .working_set = state.working_set,
            .wanted = is_released_ ? 0 : state.wanted,
            .bound = bound_,
            .is_busy = !is_released_ &&
                       now - last_use_ < std::chrono::microseconds(grant_.idle_after_microseconds),
            .device_free = sent_.device_free,
            .device_total = sent_.device_total};
  for (Asking* asking : askings_) {
    Bytes& raised = asking->urgency == Urgency::kWorkingSet ? need.working_set : need.wanted;
    raised = std::max(raised, asking->bytes);
    need.is_busy = true;
    if (asking->sent_in) continue;
    asking->sent_in = sent_.number + 1;
    must_send_ = true;
  }
  // The daemon adds the free memory to what the ledger says now, so it must be fresh.
  if (free_has_moved || must_send_ || BytesOf(need) != BytesOf(sent_)) {
    must_send_ = true;
    need.device_free = state.device_free;
    need.device_total = state.device_total;
  }
  is_idle_ = need.is_busy == 0;
  return need;
}

void Client::SendNeed() {
  Need need = Survey();
  ++need.number;
  if (socket_.Flush(outbox_) == Socket::State::kLater || !must_send_ ||
      socket_.Send(BytesOf(need)) == Socket::State::kLater)
    return;
  sent_ = need;
  must_send_ = false;
}

Seconds Client::NextPause() {
  if (!socket_) return kBusyPause;
  const Lock lock(mutex_);
  // A use that came while we were going idle has rung no bell.
  if (is_idle_ && is_used_) return kShortestPause;
  if (bound_ <= grant_.bytes && !is_waiting_) return is_idle_ ? kIdlePause : kBusyPause;
  return giving_pause_ = std::clamp(giving_pause_ * 1.25, kShortestPause, kBusyPause);
}

bool Client::Ask(Bytes bytes, Urgency urgency) {
  NoteUse();
  Asking asking{bytes, urgency};
  const Lock lock(mutex_);
  if (grant_.bytes >= bytes) return true;
  askings_.insert(&asking);
  bell_.Ring();
  changed_.wait_for(mutex_, patience_, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (grant_.bytes >= bytes) return true;
    if (!is_connected_)
      return urgency == Urgency::kWish;  // A working set makes the member run alone.
    if (!asking.sent_in || grant_.answers < *asking.sent_in) return false;
    return urgency == Urgency::kWorkingSet ? grant_.attainable < bytes
                                           : grant_.bytes >= grant_.target;
  });
  askings_.erase(&asking);
  return grant_.bytes >= bytes;
}

std::string Client::DescribeRefusal(Bytes bytes) {
  const Lock lock(mutex_);
  const std::string cause =
      !is_connected_ ? "it has gone"
      : bytes > grant_.ceiling
          ? Format("this program can have at most {}", FormatSize(grant_.ceiling))
      : bytes > grant_.attainable
          ? "other programs need the rest"
          : Format("other programs have not given way in {}", FormatDuration(patience_));
  return Format("{} is needed, and the daemon has granted {}: {}", FormatSize(bytes),
                FormatSize(grant_.bytes), cause);
}

}  // namespace libpager::share
