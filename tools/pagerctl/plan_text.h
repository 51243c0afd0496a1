// A forecast in words. Every name in them is printable.
#pragma once

#include "libpager/plan/forecast.h"

namespace libpager {

struct Answer {
  std::string topic;
  std::string text;
};

// The few lines that come first, in the terminal and on the page.
std::vector<Answer> Answers(const Forecast& forecast);

// Whose part it is, on which device, and its bytes.
std::string TitleOf(const Forecast& forecast, const NetworkForecast& network,
                    const PartForecast& part);

// The answers, the map of the blocks, and the caveats.
std::string ToText(const Forecast& forecast);

}  // namespace libpager
