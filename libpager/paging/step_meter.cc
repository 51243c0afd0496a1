#include "libpager/paging/step_meter.h"

#include <algorithm>

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr size_t kFewestPins = 3;

}  // namespace

void StepMeter::Start() {
  state_ = State::kMarking;
  ++step_;
  pins_ = finished_pins_ = 0;
}

std::optional<StepMeter::Ticket> StepMeter::BeforePin(Stream stream) {
  if (state_ != State::kMarking) return {};
  Mark(2 * pins_, stream);
  return Ticket{step_, pins_++};
}

void StepMeter::AfterPin(Ticket ticket, Stream stream) {
  if (state_ != State::kMarking || ticket.step != step_) return;
  Mark(2 * ticket.pin + 1, stream);
  ++finished_pins_;
}

void StepMeter::Mark(size_t index, Stream stream) try {
  timers_.Mark(index, stream);
} catch (const Error&) {
  Cancel();  // If the device is at fault, the pin finds that out by itself.
}

std::optional<MeasuredStep> StepMeter::EndStep() try {
  if (state_ == State::kMarking) state_ = State::kWaiting;
  const bool has_no_clock = state_ == State::kWaiting && pins_ < kFewestPins;
  if (has_no_clock || finished_pins_ != pins_) Cancel();
  if (has_no_clock) return MeasuredStep{};
  if (state_ != State::kWaiting || !timers_.IsReached(2 * pins_ - 1)) return {};
  Cancel();
  return Read();
} catch (const Error&) {
  Cancel();
  return {};
}

// Our steps need not begin where the caller's do, so the longest gap may be the program at rest. It
// counts as an average one, and so does the gap after the last pin.
MeasuredStep StepMeter::Read() const {
  Seconds gaps{};
  Seconds longest{};
  for (size_t pin = 1; pin < pins_; ++pin) {
    const Seconds gap = std::max(timers_.Between(2 * pin - 1, 2 * pin), Seconds());
    gaps += gap;
    longest = std::max(longest, gap);
  }
  const Seconds in_pins = std::max(timers_.Between(0, 2 * pins_ - 1) - gaps, Seconds());
  const Seconds between_pins = (gaps - longest) * pins_ / (pins_ - 2);
  return {between_pins, between_pins + in_pins};
}

}  // namespace libpager
