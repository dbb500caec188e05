#include "server/answers/text/text_boxes.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <numeric>

namespace convlane::models {
namespace {

using Quad = std::array<MapPoint, 4>;

// The least side of a box, before and after it has grown.
constexpr double kLeastSide = 3;
constexpr double kLeastGrownSide = 5;
// Keeps a whole number that arithmetic left just short from being rounded down.
constexpr double kSlack = 1e-6;

MapPoint operator+(MapPoint a, MapPoint b) { return {a.x + b.x, a.y + b.y}; }
MapPoint operator-(MapPoint a, MapPoint b) { return {a.x - b.x, a.y - b.y}; }
MapPoint operator*(MapPoint a, double factor) { return {a.x * factor, a.y * factor}; }
double Dot(MapPoint a, MapPoint b) { return a.x * b.x + a.y * b.y; }
double Cross(MapPoint a, MapPoint b) { return a.x * b.y - a.y * b.x; }
MapPoint Unit(MapPoint a) { return a * (1 / std::hypot(a.x, a.y)); }

// Adjacent pixels of text in one row.
struct Run {
  int y;
  int first;
  int last;
  int parent;  // An earlier run of its blob, or its own index.
};

int RootOf(std::vector<Run>& runs, int run) {
  while (runs[run].parent != run) run = runs[run].parent = runs[runs[run].parent].parent;
  return run;
}

// Joins those that touch, also at a corner.
std::vector<Run> FindRuns(const TextMap& map, float threshold) {
  std::vector<Run> runs;
  const auto is_text = [&](float value) { return value > threshold; };
  int above = 0;  // The first run of the row above that may still touch one of this row.
  for (int y = 0; y < map.height; ++y) {
    const std::span row = map.values.subspan(static_cast<size_t>(y) * map.width, map.width);
    const auto row_begin = static_cast<int>(runs.size());
    for (auto begin = std::ranges::find_if(row, is_text); begin != row.end();) {
      const auto end = std::find_if_not(begin, row.end(), is_text);
      const Run run = {y, static_cast<int>(begin - row.begin()),
                       static_cast<int>(end - row.begin()) - 1, static_cast<int>(runs.size())};
      runs.push_back(run);
      while (above < row_begin && runs[above].last < run.first - 1) ++above;
      for (int other = above; other < row_begin && runs[other].first <= run.last + 1; ++other) {
        const auto [first, second] = std::minmax({RootOf(runs, other), RootOf(runs, run.parent)});
        runs[second].parent = first;
      }
      begin = std::find_if(end, row.end(), is_text);
    }
    above = row_begin;
  }
  return runs;
}

// For each blob from the top, the ends of its runs.
std::vector<std::vector<MapPoint>> FindBlobs(const TextMap& map, float threshold) {
  std::vector<Run> runs = FindRuns(map, threshold);
  std::vector<std::vector<MapPoint>> blobs;
  std::vector<size_t> blob_of(runs.size());
  for (int run = 0; run < std::ssize(runs); ++run) {
    const int root = RootOf(runs, run);
    if (root == run) {
      blob_of[run] = blobs.size();
      blobs.emplace_back();
    }
    for (const int x : {runs[run].first, runs[run].last}) {
      blobs[blob_of[root]].push_back({static_cast<double>(x), static_cast<double>(runs[run].y)});
    }
  }
  return blobs;
}

// Andrew's monotone chain. Clockwise, as y runs down.
std::vector<MapPoint> ConvexHull(std::vector<MapPoint> points) {
  std::ranges::sort(points, [](MapPoint a, MapPoint b) { return a < b; });
  std::vector<MapPoint> hull;
  for (int half = 0; half < 2; ++half) {
    const size_t kept = hull.size();
    for (const MapPoint point : points) {
      while (hull.size() >= kept + 2 &&
             Cross(hull.back() - hull[hull.size() - 2], point - hull.back()) <= 0) {
        hull.pop_back();
      }
      hull.push_back(point);
    }
    hull.pop_back();
    std::ranges::reverse(points);
  }
  return hull;
}

struct Rectangle {
  Quad corners;
  double length = 0;
  double breadth = 0;

  double area() const { return length * breadth; }
  double shorter_side() const { return std::min(length, breadth) + kSlack; }
};

// That of the least area around the points, which has a side along one of their hull's.
Rectangle TightestRectangle(std::vector<MapPoint> points) {
  const std::vector<MapPoint> hull = ConvexHull(std::move(points));
  Rectangle best;
  if (hull.size() < 3) return best;
  for (size_t i = 0; i < hull.size(); ++i) {
    const MapPoint along = Unit(hull[(i + 1) % hull.size()] - hull[i]);
    const MapPoint inward = {-along.y, along.x};
    double back = 0;
    double ahead = 0;
    double depth = 0;
    for (const MapPoint point : hull) {
      back = std::min(back, Dot(point - hull[i], along));
      ahead = std::max(ahead, Dot(point - hull[i], along));
      depth = std::max(depth, Dot(point - hull[i], inward));
    }
    if (i > 0 && (ahead - back) * depth >= best.area()) continue;
    const MapPoint first = hull[i] + along * back;
    const MapPoint second = hull[i] + along * ahead;
    best = {{first, second, second + inward * depth, first + inward * depth}, ahead - back, depth};
  }
  return best;
}

// PaddleOCR casts corners to integers, both to score a box and to grow it.
Quad Truncated(Quad quad) {
  for (MapPoint& corner : quad) {
    corner = {std::trunc(corner.x + kSlack), std::trunc(corner.y + kSlack)};
  }
  return quad;
}

// Over the pixels that OpenCV's fillPoly sets: those of the outline and those inside it.
float MeanInside(const TextMap& map, const Quad& quad) {
  const auto [top, bottom] = std::ranges::minmax(quad, {}, &MapPoint::y);
  struct Span {
    int first = INT_MAX;
    int last = INT_MIN;
  };
  std::vector<Span> rows(static_cast<size_t>(bottom.y - top.y) + 1);
  for (size_t side = 0; side < quad.size(); ++side) {
    // It draws from left to right, and at a tie stays nearer to the start.
    const auto [from, to] = std::minmax(quad[side], quad[(side + 1) % quad.size()]);
    const MapPoint way = to - from;
    const int steps = static_cast<int>(std::max({way.x, std::abs(way.y), 1.0}));
    for (int step = 0; step <= steps; ++step) {
      const MapPoint gone = way * (step * (1 - kSlack * kSlack) / steps);
      Span& row = rows[static_cast<size_t>(from.y + std::round(gone.y) - top.y)];
      const auto x = static_cast<int>(from.x + std::round(gone.x));
      row = {std::min(row.first, x), std::max(row.last, x)};
    }
  }
  double sum = 0;
  int64_t count = 0;
  for (int i = 0; i < std::ssize(rows); ++i) {
    const int y = static_cast<int>(top.y) + i;
    const int first = std::max(rows[i].first, 0);
    const int last = std::min(rows[i].last, map.width - 1);
    if (y < 0 || y >= map.height || first > last) continue;
    const std::span row =
        map.values.subspan(static_cast<size_t>(y) * map.width + first, last - first + 1);
    sum = std::accumulate(row.begin(), row.end(), sum);
    count += std::ssize(row);
  }
  return count == 0 ? 0 : static_cast<float>(sum / static_cast<double>(count));
}

// The outline that lies `distance` outside the quad's. Its round corners have the steps of the
// Clipper library, whose whole coordinates move the box around them by up to a pixel.
std::vector<MapPoint> Grown(const Quad& quad, double distance) {
  constexpr double kArcTolerance = 0.25;
  const double steps_in_a_circle =
      std::numbers::pi *
      std::min(1 / std::acos(1 - kArcTolerance / std::max(distance, 1.0)), distance);
  const double step = 2 * std::numbers::pi / steps_in_a_circle;
  const auto outward = [&](size_t side) {
    const MapPoint along = Unit(quad[(side + 1) % 4] - quad[side % 4]);
    return MapPoint{along.y, -along.x};
  };
  std::vector<MapPoint> outline;
  for (size_t corner = 0; corner < 4; ++corner) {
    const auto add = [&](MapPoint direction) {
      const MapPoint point = quad[corner] + direction * distance;
      outline.push_back({std::round(point.x), std::round(point.y)});
    };
    const MapPoint before = outward(corner + 3);
    const MapPoint after = outward(corner);
    const double turn = std::atan2(Cross(before, after), Dot(before, after));
    const int steps = std::max(static_cast<int>(std::round(turn / step)), 1);
    add(before);
    for (int i = 1; i < steps; ++i) {
      add(before * std::cos(i * step) + MapPoint{-before.y, before.x} * std::sin(i * step));
    }
    add(after);
  }
  return outline;
}

}  // namespace

TextBoxes FindTextBoxes(const TextMap& map, const TextBoxRule& rule) {
  TextBoxes found;
  for (std::vector<MapPoint>& blob : FindBlobs(map, rule.pixel_threshold)) {
    const Rectangle core = TightestRectangle(std::move(blob));
    if (core.shorter_side() < kLeastSide) continue;
    const Quad whole = Truncated(core.corners);
    const float score = MeanInside(map, whole);
    if (score < rule.score_threshold) continue;
    // The network was trained on lines that were shrunk in this proportion.
    const double distance = core.area() * rule.unclip_ratio / (2 * (core.length + core.breadth));
    const Rectangle line = TightestRectangle(Grown(whole, distance));
    if (line.shorter_side() < kLeastGrownSide) continue;
    found.truncated = std::ssize(found.boxes) == rule.max_boxes;
    if (found.truncated) break;
    found.boxes.push_back({line.corners, score});
  }
  return found;
}

}  // namespace convlane::models
