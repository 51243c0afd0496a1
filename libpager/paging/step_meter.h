#pragma once

#include "libpager/device/timers.h"
#include "libpager/plan/packing_choice.h"

namespace libpager {

// Times one step on the device, to tell the model's own work from its waits for weights. It never
// fails: a step whose timing fails has no result. The pager's lock guards it.
class StepMeter {
 public:
  struct Ticket {
    uint64_t step;
    size_t pin;
  };

  explicit StepMeter(Device& device) : timers_(device) {}

  // It must not be busy.
  void Start();
  // Around all that a pin does to its stream. Nothing unless a step is being timed.
  std::optional<Ticket> BeforePin(Stream stream);
  void AfterPin(Ticket ticket, Stream stream);
  // At the end of every step. The result comes once the device has got that far.
  std::optional<MeasuredStep> EndStep();
  void Cancel() { state_ = State::kIdle; }
  bool is_busy() const { return state_ != State::kIdle; }

 private:
  enum class State { kIdle, kMarking, kWaiting };

  void Mark(size_t index, Stream stream);
  MeasuredStep Read() const;

  Timers timers_;  // Two for each pin.
  State state_ = State::kIdle;
  uint64_t step_ = 0;
  size_t pins_ = 0;
  size_t finished_pins_ = 0;
};

}  // namespace libpager
