#include "client/load/chart.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "client/draw/text.h"

namespace convlane::load {
namespace {

// The plot's edges, in a picture of 760 by 440.
constexpr double kLeft = 70;
constexpr double kRight = 660;
constexpr double kTop = 50;
constexpr double kBottom = 385;
constexpr std::array kSeriesColours = {"#0072b2", "#009e73", "#d55e00"};

// The smallest of 1, 2, 5, 10, 20... (or 0.5, 0.2...) that is at least `value`.
double RoundStep(double value) {
  const double power = std::pow(10, std::floor(std::log10(value)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= value) return factor * power;
  }
  return 10 * power;
}

std::string Text(double x, double y, std::string_view anchor, std::string_view text,
                 std::string_view attributes = "") {
  const std::string escaped =
      absl::StrReplaceAll(Printable(text), {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
  return absl::StrFormat("<text x='%.1f' y='%.1f' text-anchor='%s' %s>%s</text>\n", x, y, anchor,
                         attributes, escaped);
}

std::string Line(double x1, double y1, double x2, double y2, std::string_view attributes) {
  return absl::StrFormat("<path d='M%.1f %.1fL%.1f %.1f' %s/>\n", x1, y1, x2, y2, attributes);
}

double LoadOf(const Measurement& measurement) {
  return measurement.load.fps ? measurement.load.clients : measurement.frames_per_second;
}

struct Axes {
  double X(double load) const { return kLeft + (kRight - kLeft) * load / most_load; }
  double Y(double ms) const {
    return kBottom - (kBottom - kTop) * std::log(ms / least_ms) / std::log(most_ms / least_ms);
  }

  double load_step;
  double most_load;
  double least_ms;
  double most_ms;
};

Axes FitAxes(const std::vector<Measurement>& measurements, std::optional<double> max_p99_ms) {
  double load = 1;
  double least = max_p99_ms.value_or(measurements.empty() ? 1 : measurements[0].p99_ms());
  double most = least;
  for (const Measurement& measurement : measurements) {
    load = std::max(load, LoadOf(measurement));
    least = std::min(least, measurement.percentiles_ms[0]);
    most = std::max(most, measurement.p99_ms());
  }
  const double step = RoundStep(std::max(1.0, load / 8));
  return {step, step * std::ceil(load / step), RoundStep(least / 2.6), RoundStep(most * 1.05)};
}

std::string Grid(const Axes& axes) {
  std::string svg;
  for (int tick = 0; tick <= std::lround(axes.most_load / axes.load_step); ++tick) {
    const double x = axes.X(tick * axes.load_step);
    svg += Line(x, kTop, x, kBottom, "stroke='#ddd'");
    svg += Text(x, kBottom + 18, "middle", absl::StrFormat("%g", tick * axes.load_step));
  }
  double ms = axes.least_ms;
  while (ms < axes.most_ms * 1.01) {
    svg += Line(kLeft, axes.Y(ms), kRight, axes.Y(ms), "stroke='#ddd'");
    svg += Text(kLeft - 8, axes.Y(ms) + 4, "end", absl::StrFormat("%g", ms));
    ms = RoundStep(ms * 1.5);
  }
  return svg;
}

std::string Series(const Axes& axes, const std::vector<Measurement>& measurements, size_t series) {
  const char* colour = kSeriesColours[series];
  std::string points;
  std::string markers;
  for (const Measurement& measurement : measurements) {
    const double x = axes.X(LoadOf(measurement));
    const double y = axes.Y(measurement.percentiles_ms[series]);
    absl::StrAppendFormat(&points, "%.1f,%.1f ", x, y);
    absl::StrAppendFormat(&markers, "<circle cx='%.1f' cy='%.1f' r='4' stroke='%s' fill='%s'/>\n",
                          x, y, colour, measurement.loss_percent() > 0 ? "white" : colour);
  }
  return absl::StrFormat("<polyline points='%s' fill='none' stroke='%s' stroke-width='2'/>\n%s%s",
                         points, colour, markers,
                         Text(kRight + 14, kTop + 54 - 20.0 * series, "start",
                              absl::StrFormat("p%g", kPercentiles[series]),
                              absl::StrFormat("fill='%s' font-weight='bold'", colour)));
}

}  // namespace

std::string LatencyChart(std::string_view title, std::vector<Measurement> measurements,
                         std::optional<double> max_p99_ms) {
  const double fps = measurements.empty() ? 0 : measurements[0].load.fps.value_or(0);
  std::erase_if(measurements, [](const Measurement& one) { return one.answered == 0; });
  std::ranges::sort(measurements, {}, [](const Measurement& one) { return one.load.clients; });
  const Axes axes = FitAxes(measurements, max_p99_ms);

  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 760 440' font-family='sans-serif' "
      "font-size='13'>\n<rect width='760' height='440' fill='white'/>\n";
  svg += Grid(axes);
  svg += Text(kLeft, 30, "start", title, "font-size='16' font-weight='bold'");
  svg += Text((kLeft + kRight) / 2, kBottom + 42, "middle",
              fps > 0 ? absl::StrFormat("cameras at %g frames/s", fps) : "frames/s");
  svg += Text(-(kTop + kBottom) / 2, 20, "middle", "latency (ms)", "transform='rotate(-90)'");
  if (max_p99_ms) {
    const double y = axes.Y(*max_p99_ms);
    svg += Line(kLeft, y, kRight, y, "stroke='#555' stroke-dasharray='6 4'");
    svg += Text(kLeft + 6, y - 6, "start", "objective", "fill='#555'");
  }
  for (size_t series = 0; series < kSeriesColours.size(); ++series) {
    svg += Series(axes, measurements, series);
  }
  if (std::ranges::any_of(measurements, &Measurement::loss_percent)) {
    svg += Text(kRight, kBottom + 42, "end", "hollow: some frames were lost", "fill='#555'");
  }
  return svg + "</svg>\n";
}

}  // namespace convlane::load
