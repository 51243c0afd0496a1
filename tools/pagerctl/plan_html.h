#pragma once

#include "libpager/plan/forecast.h"

namespace libpager {

// One page that needs no script, no other file and no network.
std::string ToHtml(const Forecast& forecast, std::span<const CurvePoint> curve);

}  // namespace libpager
