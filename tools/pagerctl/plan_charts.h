// Inline SVG for the page. It holds only numbers and our own words, and the page's style colours
// it.
#pragma once

#include "libpager/plan/forecast.h"

namespace libpager {

std::string DrawCurve(const Forecast& forecast, std::span<const CurvePoint> curve);

// When the device computes, when it waits, and when the link copies, over one steady step.
std::string DrawTimeline(const Timeline& timeline);

}  // namespace libpager
