#pragma once

#include "libpager/plan/forecast.h"

namespace libpager {

// One JSON object, in ASCII. What is unknown is null.
std::string ToJson(const Forecast& forecast);

}  // namespace libpager
