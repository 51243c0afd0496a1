#include "tools/pagerctl/plan_html.h"

#include "libpager/base/format.h"
#include "libpager/model/names.h"
#include "tools/pagerctl/block_map.h"
#include "tools/pagerctl/plan_charts.h"
#include "tools/pagerctl/plan_text.h"

namespace libpager {
namespace {

constexpr const char* kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Memory plan</title>
<style>
:root { color-scheme: light dark; --resident: #3478c2; --streamed: #e8912d; --faint: #8883 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 900px; margin: 2em auto; padding: 0 1em }
h1, h3, li, td { overflow-wrap: anywhere }
h1 { font-size: 1.4em } h2 { font-size: 1.15em; margin: 1.6em 0 .4em } h3 { font-size: .95em }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: 3px 14px 3px 0 }
th, .figure { white-space: nowrap; width: 1% }
.map td { vertical-align: middle } .map td:first-child { width: 30% }
.blocks { display: flex; flex-wrap: wrap; gap: 1px }
.blocks i { flex: 1 0 4px; max-width: 12px; height: 26px }
.key { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 .8em }
.resident { fill: var(--resident); background: var(--resident) }
.streamed { fill: var(--streamed); background: var(--streamed) }
.in-place { background: #8889 } .idle { fill: var(--faint) }
.blocks b { display: block }
svg { width: 100% } text { font-size: 13px; fill: currentColor }
.grid { stroke: #8885 } .mark { stroke: currentColor; stroke-dasharray: 4 4 }
.curve { fill: none; stroke: var(--resident); stroke-width: 2.5 } .here { fill: var(--streamed) }
</style></head><body>
)";

std::string Escape(std::string_view text) {
  std::string escaped;
  for (const char letter : Printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    escaped += is_markup ? Format("&#{};", int{letter}) : std::string(1, letter);
  }
  return escaped;
}

std::string DrawBlock(const BlockForecast& block) {
  return Format(
      R"(<i class="{}" title="{}: {}, of which {} streams"><b class="streamed" style="height:{}%"></b></i>)",
      block.read_in_place ? "in-place" : "resident", Escape(block.name), FormatSize(block.bytes),
      FormatSize(block.streamed_bytes),
      block.bytes == 0 ? 0 : DivideUp(100 * block.streamed_bytes, block.bytes));
}

std::string DrawMap(const PartForecast& part) {
  std::string html = R"(<table class="map">)";
  for (const BlockRow& row : GroupIntoRows(part.blocks)) {
    html += Format(R"(<tr><td>{}</td><td class="figure">{}</td><td class="figure">{}</td>)",
                   Escape(row.label), FormatSize(row.bytes), row.Fate());
    html += R"(<td><div class="blocks">)";
    for (const BlockForecast& block : row.blocks) html += DrawBlock(block);
    html += "</div></td></tr>\n";
  }
  return html + "</table>\n";
}

std::string DrawStep(const PartForecast& part) {
  if (part.timeline.step == Seconds{})
    return "<p>Nothing is copied, and no compute time is known.</p>\n";
  return DrawTimeline(part.timeline);
}

std::string ForEachPart(const Forecast& forecast, std::string (*draw)(const PartForecast&)) {
  std::string html;
  for (const NetworkForecast& network : forecast.networks) {
    for (const PartForecast& part : network.parts) {
      if (forecast.networks.size() > 1 || forecast.devices.size() > 1) {
        html += Format("<h3>{}</h3>\n", Escape(TitleOf(forecast, network, part)));
      }
      html += draw(part);
    }
  }
  return html;
}

std::string BulletList(const char* heading, const std::vector<std::string>& sentences) {
  if (sentences.empty()) return "";
  std::string html = Format("<h2>{}</h2>\n<ul>\n", heading);
  for (const std::string& sentence : sentences) html += Format("<li>{}</li>\n", Escape(sentence));
  return html + "</ul>\n";
}

}  // namespace

std::string ToHtml(const Forecast& forecast, std::span<const CurvePoint> curve) {
  const std::string names = ListOf(forecast.networks, &NetworkForecast::name);
  std::string html = kHead + Format("<h1>Memory plan for {}</h1>\n<table>\n", Escape(names));
  for (const Answer& answer : Answers(forecast)) {
    html += Format("<tr><th>{}</th><td>{}</td></tr>\n", answer.topic, Escape(answer.text));
  }
  html += "</table>\n<h2>Step time against budget</h2>\n";
  if (forecast.is_lower_bound)
    html += "<p>These are lower bounds: they leave out what is unknown.</p>\n";
  html += DrawCurve(forecast, curve);
  if (forecast.fits) {
    html += R"(<h2>Map of the blocks</h2>
<p>A bar for each block, in order of use: <span class="key resident"></span>resident
<span class="key streamed"></span>streamed <span class="key in-place"></span>read in place</p>
)";
    html += ForEachPart(forecast, DrawMap);
    html +=
        "<h2>Timeline of a step</h2>\n<p>Colour is busy and grey is waiting. The disk is not "
        "shown.</p>\n";
    if (forecast.devices.size() > 1) {
      html += "<p>Each device's timeline starts with its wait while the others compute.</p>\n";
    }
    html += ForEachPart(forecast, DrawStep);
  }
  return html + BulletList("Unknown", forecast.unknown) +
         BulletList("Assumptions", forecast.assumptions) + "</body></html>\n";
}

}  // namespace libpager
