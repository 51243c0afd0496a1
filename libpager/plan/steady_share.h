#pragma once

#include <cstdint>

#include "libpager/base/units.h"

namespace libpager {

// How much of a wavering share a vbar plans for. Free memory moves with every activation, and each
// new plan maps the model anew, may reload what was packed, and spoils the timing of a step.
class SteadyShare {
 public:
  // At a pin. A lower share counts at once, and a higher one only in EndStep.
  Bytes Follow(Bytes share, Bytes minimum);
  // `whole` is the share with which nothing streams.
  void EndStep(Bytes whole);

 private:
  Bytes bytes_ = 0;
  Bytes least_share_ = 0;        // At the pins of this step.
  Bytes forgone_ = 0;            // What has streamed for want of a rise.
  uint64_t caution_ = 1;         // How many times over a rise must repay its plan.
  uint32_t steps_on_trial_ = 0;  // A fall within these shows that the last rise was a mistake.
};

}  // namespace libpager
