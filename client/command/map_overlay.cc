#include "client/command/map_overlay.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "media/mask/run_length.h"

namespace convlane::command {
namespace {

// Where a map's cells lie in the frame.
struct Grid {
  Rectangle region;
  int64_t rows = 0;
  int64_t columns = 0;

  // In cells, of a pixel's centre.
  double Column(int x) const { return (x + 0.5 - region.left) * columns / region.width(); }
  double Row(int y) const { return (y + 0.5 - region.top) * rows / region.height(); }

  Rectangle InPixels(const Rectangle& cells) const {
    const auto x = [&](float column) { return region.left + column * region.width() / columns; };
    const auto y = [&](float row) { return region.top + row * region.height() / rows; };
    return {x(cells.left), y(cells.top), x(cells.right), y(cells.bottom)};
  }
};

// Calls visit(x, y, cell) for each pixel whose centre lies in a cell.
template <class Visit>
void ForEachPixel(const Grid& grid, const Canvas& canvas, Visit visit) {
  std::vector<std::pair<int, int64_t>> columns;
  for (int x = 0; x < canvas.width(); ++x) {
    const double column = grid.Column(x);
    if (column >= 0 && column < grid.columns) columns.emplace_back(x, column);
  }
  for (int y = 0; y < canvas.height(); ++y) {
    const double row = grid.Row(y);
    if (!(row >= 0 && row < grid.rows)) continue;
    for (const auto [x, column] : columns) {
      visit(x, y, static_cast<int64_t>(row) * grid.columns + column);
    }
  }
}

// In cells. It is empty if none is set.
Rectangle ExtentOf(std::span<const uint8_t> cells, int columns) {
  Rectangle extent = {INFINITY, INFINITY, 0, 0};
  for (int row = 0; row * int64_t{columns} < std::ssize(cells); ++row) {
    const uint8_t* const begin = &cells[row * int64_t{columns}];
    const auto* first = static_cast<const uint8_t*>(std::memchr(begin, 1, columns));
    if (first == nullptr) continue;
    const auto* last = static_cast<const uint8_t*>(memrchr(begin, 1, columns));
    extent = {std::min<float>(extent.left, first - begin), std::min<float>(extent.top, row),
              std::max<float>(extent.right, last + 1 - begin), row + 1.0F};
  }
  return extent;
}

// The two cells whose centres lie around a position, and the second one's weight.
struct Between {
  Between(double position, int64_t cells) {
    const double along = std::max(0.0, std::min<double>(cells - 1, position - 0.5));
    first = static_cast<int64_t>(along);
    second = std::min(first + 1, cells - 1);
    weight = static_cast<float>(along - first);
  }

  int64_t first;
  int64_t second;
  float weight;
};

// For each class, the largest square of its cells, which is where its label is clearest.
std::map<int64_t, Rectangle> LargestSquares(std::span<const int64_t> classes, int64_t columns) {
  std::map<int64_t, Rectangle> squares;
  auto last = squares.end();
  // The side of the largest square that ends in each cell, for this row and the one above.
  std::vector<int> sides(columns);
  std::vector<int> above(columns);
  for (int64_t row = 0; row < std::ssize(classes) / columns; ++row) {
    std::swap(sides, above);
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t* const cell = &classes[row * columns + column];
      const bool grows = row > 0 && column > 0 && cell[-1] == *cell && cell[-columns] == *cell &&
                         cell[-columns - 1] == *cell;
      const int side =
          grows ? 1 + std::min({sides[column - 1], above[column - 1], above[column]}) : 1;
      sides[column] = side;
      if (last == squares.end() || last->first != *cell) last = squares.try_emplace(*cell).first;
      if (side <= last->second.width()) continue;
      last->second = {column + 1.0F - side, row + 1.0F - side, column + 1.0F, row + 1.0F};
    }
  }
  return squares;
}

}  // namespace

absl::Status DrawMask(const client::Mask& mask, Colour colour, Canvas& canvas) {
  ASSIGN_OR_RETURN(const std::vector<uint8_t> cells,
                   mask::Decode(mask.counts, mask.height, mask.width));
  const Grid grid = {ToRectangle(mask.region), mask.height, mask.width};
  const Rectangle extent = ExtentOf(cells, mask.width);
  const Rectangle area = canvas.Clipped(grid.InPixels(extent));
  const int left = std::lround(area.left);
  const int top = std::lround(area.top);
  const int width = std::lround(area.right) - left;
  const int height = std::lround(area.bottom) - top;
  if (extent.right == 0 || width <= 0 || height <= 0) return absl::OkStatus();

  // Interpolating rounds off a coarse grid's steps.
  std::vector<Between> columns;
  for (int x = 0; x < width; ++x) columns.emplace_back(grid.Column(left + x), mask.width);
  std::vector<uint8_t> inside(int64_t{height} * width);
  for (int y = 0; y < height; ++y) {
    const Between rows(grid.Row(top + y), mask.height);
    for (int x = 0; x < width; ++x) {
      const auto along = [&, &column = columns[x]](int64_t row) {
        const uint8_t* const line = &cells[row * mask.width];
        return line[column.first] + column.weight * (line[column.second] - line[column.first]);
      };
      inside[y * width + x] =
          along(rows.first) * (1 - rows.weight) + along(rows.second) * rows.weight >= 0.5F;
    }
  }
  const auto is_inside = [&](int x, int y) {
    return x >= 0 && x < width && y >= 0 && y < height && inside[y * width + x] != 0;
  };
  const int rim = std::lround(canvas.LineWidth(area) * 0.6F);
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      if (!is_inside(x, y)) continue;
      const bool deep = is_inside(x - rim, y) && is_inside(x + rim, y) && is_inside(x, y - rim) &&
                        is_inside(x, y + rim);
      canvas.Blend(left + x, top + y, colour, deep ? 0.4F : 1);
    }
  }
  return absl::OkStatus();
}

std::vector<Label> DrawClassMap(const client::ClassMap& map, Canvas& canvas) {
  const Grid grid = {ToRectangle(map.region), map.classes.shape()[0], map.classes.shape()[1]};
  const std::vector<int64_t> classes = map.classes.ToInts();
  int64_t coloured = 0;
  Colour colour{};
  ForEachPixel(grid, canvas, [&](int x, int y, int64_t cell) {
    const int64_t class_id = classes[cell];
    if (class_id == 0) return;
    if (std::exchange(coloured, class_id) != class_id) colour = DistinctColour(class_id);
    canvas.Blend(x, y, colour, 0.5F);
  });

  std::vector<Label> labels;
  if (map.labels.empty()) return labels;
  for (const auto& [class_id, square] : LargestSquares(classes, grid.columns)) {
    const Rectangle area = canvas.Clipped(grid.InPixels(square));
    if (class_id <= 0 || class_id >= std::ssize(map.labels) ||
        std::min(area.width(), area.height()) < canvas.LetterSize(area)) {
      continue;
    }
    labels.push_back({map.labels[class_id], DistinctColour(class_id), area, Label::Place::kMiddle});
  }
  return labels;
}

std::vector<Label> DrawDenseMap(const client::DenseMap& map, Canvas& canvas) {
  const Dims& shape = map.values.shape();
  const Grid grid = {ToRectangle(map.region), shape[0], shape[1]};
  const int64_t channels = shape[2];
  std::span<const float> values = map.values.values<float>();
  std::vector<float> lengths;
  if (channels != 1 && channels != 3) {
    for (auto cell = values.begin(); cell != values.end(); cell += channels) {
      lengths.push_back(std::sqrt(std::inner_product(cell, cell + channels, cell, 0.0F)));
    }
    values = lengths;
  }
  float least = INFINITY;
  float most = -INFINITY;
  for (const float value : values) {
    if (!std::isfinite(value)) continue;
    least = std::min(least, value);
    most = std::max(most, value);
  }
  const auto level = [&](int64_t index) {
    return most > least ? std::max(0.0F, std::min(1.0F, (values[index] - least) / (most - least)))
                        : 0;
  };
  ForEachPixel(grid, canvas, [&](int x, int y, int64_t cell) {
    constexpr float kOpacity = 0.85F;  // The frame's edges still show.
    if (channels == 3) {
      const auto byte = [&](int channel) {
        return static_cast<uint8_t>(255 * level(3 * cell + channel));
      };
      canvas.Blend(x, y, {byte(0), byte(1), byte(2)}, kOpacity);
    } else if (std::isfinite(values[cell])) {
      canvas.Blend(x, y, ColourOfLevel(level(cell)), kOpacity);
    }
  });
  if (channels == 3 || least > most) return {};
  return {{absl::StrFormat("%.4g", most), ColourOfLevel(1), grid.region, Label::Place::kCorner},
          {absl::StrFormat("%.4g", least), ColourOfLevel(0), grid.region, Label::Place::kCorner}};
}

}  // namespace convlane::command
