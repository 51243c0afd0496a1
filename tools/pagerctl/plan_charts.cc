#include "tools/pagerctl/plan_charts.h"

#include <algorithm>
#include <cmath>

#include "libpager/base/format.h"

namespace libpager {
namespace {

constexpr double kWidth = 900;
constexpr double kLeft = 70;
constexpr double kRight = 870;

// Maps values from 0 to `most` onto pixels.
struct Axis {
  double most;
  double from;
  double to;

  double At(double value) const { return from + (to - from) * std::clamp(value / most, 0.0, 1.0); }

  // Multiples of 1, 2 or 5 times a power of ten, in `unit`s.
  std::vector<double> Ticks(double unit = 1) const {
    const double rough = most / unit / 8;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double gap = unit * power *
                       (rough <= power       ? 1
                        : rough <= 2 * power ? 2
                        : rough <= 5 * power ? 5
                                             : 10);
    std::vector<double> ticks;
    for (int i = 0; i * gap <= most; ++i) ticks.push_back(i * gap);
    return ticks;
  }
};

std::string Svg(double height, const char* label, const std::string& body) {
  return Format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>)", kWidth, height,
                label, body);
}

std::string Line(const char* style, double x1, double y1, double x2, double y2) {
  return Format(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", style, x1, y1, x2, y2);
}

std::string Text(double x, double y, const char* anchor, const std::string& text) {
  return Format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, text);
}

std::string TimeLabel(double seconds) {
  return seconds == 0 ? "0" : FormatDuration(Seconds(seconds));
}

std::string DrawGrid(const Axis& x, const Axis& y) {
  std::string body;
  for (const double seconds : y.Ticks()) {
    body += Line("grid", kLeft, y.At(seconds), kRight, y.At(seconds));
    body += Text(kLeft - 8, y.At(seconds) + 4, "end", TimeLabel(seconds));
  }
  const auto [unit, name] = x.most >= 2 * kGiB   ? std::pair<double, const char*>(kGiB, "GiB")
                            : x.most >= 2 * kMiB ? std::pair<double, const char*>(kMiB, "MiB")
                                                 : std::pair<double, const char*>(kKiB, "KiB");
  for (const double bytes : x.Ticks(unit)) {
    body += Line("grid", x.At(bytes), y.from, x.At(bytes), y.from + 5);
    body += Text(x.At(bytes), y.from + 20, "middle", Format("{:g} {}", bytes / unit, name));
  }
  return body + Text((kLeft + kRight) / 2, y.from + 42, "middle", "budget for weights");
}

// Thousands of intervals would be a blur, so each column is as tall as the share of it that is
// busy.
std::string DrawLane(const char* style, std::span<const Interval> intervals, Seconds step,
                     double bottom) {
  constexpr int kColumns = 400;
  constexpr double kHeight = 30;
  std::vector<double> busy(kColumns);
  for (const Interval& interval : intervals) {
    // A copy that starts before the step also ends the step before.
    for (const Seconds shift : {Seconds{}, step}) {
      const double start = std::clamp((interval.start + shift) / step, 0.0, 1.0) * kColumns;
      const double end = std::clamp((interval.end + shift) / step, 0.0, 1.0) * kColumns;
      for (int column = static_cast<int>(start); column < end; ++column) {
        busy[column] += std::min(end, column + 1.0) - std::max<double>(start, column);
      }
    }
  }
  std::string path = Format("M{} {}", kLeft, bottom);
  for (const double share : busy) {
    path +=
        Format("V{:.1f}h{}", bottom - kHeight * std::min(share, 1.0), (kRight - kLeft) / kColumns);
  }
  return Format(
      R"(<rect class="idle" x="{}" y="{}" width="{}" height="{}"/><path class="{}" d="{}V{}z"/>)",
      kLeft, bottom - kHeight, kRight - kLeft, kHeight, style, path, bottom);
}

}  // namespace

std::string DrawCurve(const Forecast& forecast, std::span<const CurvePoint> curve) {
  const double slowest =
      std::max(std::ranges::max(curve, {}, &CurvePoint::step).step.count(), 1e-6);
  const Axis x{1.05 * static_cast<double>(curve.back().budget), kLeft, kRight};
  const Axis y{1.1 * slowest, 290, 30};
  std::string body = DrawGrid(x, y);
  const auto label = [&](double at, double height, const std::string& text) {
    const bool is_near_edge = at > kRight - 200;
    return Text(at + (is_near_edge ? -9 : 9), height, is_near_edge ? "end" : "start", text);
  };
  if (forecast.no_cost_budget_bytes) {
    const double at = x.At(static_cast<double>(*forecast.no_cost_budget_bytes));
    body += Line("mark", at, y.from, at, 6);
    body += label(at, 18, "no cost from " + FormatSize(*forecast.no_cost_budget_bytes));
  }
  std::string points;
  for (const CurvePoint& point : curve) {
    points +=
        Format("{:.1f},{:.1f} ", x.At(static_cast<double>(point.budget)), y.At(point.step.count()));
  }
  body += Format(R"(<polyline class="curve" points="{}{},{:.1f}"/>)", points, kRight,
                 y.At(curve.back().step.count()));
  if (forecast.fits) {
    const double at = x.At(static_cast<double>(forecast.total.budget_bytes));
    const double height = y.At(forecast.step.count());
    body += Format(R"(<circle class="here" cx="{:.1f}" cy="{:.1f}" r="5"/>)", at, height);
    body +=
        label(at, height - 10,
              Format("{}: {}{}", FormatSize(forecast.total.budget_bytes),
                     forecast.is_lower_bound ? "at least " : "", TimeLabel(forecast.step.count())));
  }
  return Svg(340, "Step time against budget", body);
}

std::string DrawTimeline(const Timeline& timeline) {
  std::string body = Text(kLeft - 8, 25, "end", "compute") +
                     DrawLane("resident", timeline.uses, timeline.step, 35) +
                     Text(kLeft - 8, 63, "end", "link") +
                     DrawLane("streamed", timeline.copies, timeline.step, 73);
  const Axis x{timeline.step.count(), kLeft, kRight};
  for (const double seconds : x.Ticks()) {
    body += Line("grid", x.At(seconds), 73, x.At(seconds), 79) +
            Text(x.At(seconds), 94, "middle", TimeLabel(seconds));
  }
  return Svg(102, "One step", body);
}

}  // namespace libpager
