#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/ops/vision/frame_placement.h"
#include "tests/tester/fixture.h"
#include "tests/vision/table.h"

namespace convlane::test {
namespace {

using Colour = PrepareFrame::Colour;
using Interpolation = PrepareFrame::Interpolation;

// A frame of noise, and where a test expects it: resized to `size` and laid at `origin`.
struct Source {
  FrameFormat format;
  Fit fit = Fit::kStretch;
  std::array<int, 2> size;  // Width and height.
  std::array<int, 2> origin = {0, 0};
  double crop_fraction = 1;
  std::vector<uint8_t> bytes;
};

FrameFormat Format(int width, int height, PixelFormat pixels = PixelFormat::kRgb, int bits = 8,
                   int padding_bytes = 0) {
  const int channels = pixels == PixelFormat::kRgb || pixels == PixelFormat::kBgr ? 3 : 1;
  return {width, height, width * channels * (bits > 8 ? 2 : 1) + padding_bytes, pixels,
          static_cast<uint8_t>(bits)};
}

// With the coefficients as BT.601 and BT.709 print them, but for the one conversion that OpenCV
// has.
double Nv12Level(const Source& source, int x, int y, int channel) {
  const FrameFormat& format = source.format;
  const uint8_t* pair = &source.bytes[(format.height + y / 2) * format.pitch_bytes + x / 2 * 2];
  double luma = source.bytes[y * format.pitch_bytes + x];
  double u = pair[0] - 128.0;
  double v = pair[1] - 128.0;
  const double darkest = format.keeps_footroom ? -16 : 0;
  if (!format.full_range && format.matrix == YuvMatrix::kBt601) {
    luma = 1.164 * std::max(luma - 16, darkest);
    const std::array rgb = {luma + 1.596 * v, luma - 0.391 * u - 0.813 * v, luma + 2.018 * u};
    return std::clamp(rgb[channel], 0.0, 255.0);
  }
  if (!format.full_range) {
    luma = std::max(luma - 16, darkest) * 255 / 219;
    u *= 255.0 / 224;
    v *= 255.0 / 224;
  }
  const std::array rgb =
      format.matrix == YuvMatrix::kBt601
          ? std::array{luma + 1.402 * v, luma - 0.344136 * u - 0.714136 * v, luma + 1.772 * u}
          : std::array{luma + 1.5748 * v, luma - 0.187324 * u - 0.468124 * v, luma + 1.8556 * u};
  return std::clamp(rgb[channel], 0.0, 255.0);
}

// Of red, green or blue, from 0 to 255.
double Level(const Source& source, int x, int y, int channel) {
  const FrameFormat& format = source.format;
  if (format.pixels == PixelFormat::kNv12) return Nv12Level(source, x, y, channel);
  int sample = x;
  if (format.pixels == PixelFormat::kRgb) sample = 3 * x + channel;
  if (format.pixels == PixelFormat::kBgr) sample = 3 * x + 2 - channel;
  const uint8_t* row = &source.bytes[y * format.pitch_bytes];
  if (format.bits == 8) return row[sample];
  return (row[2 * sample] + 256 * row[2 * sample + 1]) * 255.0 / ((1 << format.bits) - 1);
}

using Line = std::vector<double>;

// One pass of an antialiased resize, by the textbook's formulas: pixel `i` of `size`.
double Filtered(const PrepareFrame& op, const Line& line, int i, int size, double level_unit) {
  const double step = static_cast<double>(line.size()) / size;
  double sum = 0;
  double total = 0;
  for (int at = 0; at < std::ssize(line); ++at) {
    const double x = std::abs(at + 0.5 - (i + 0.5) * step) / std::max(step, 1.0);
    double weight = std::max(1 - x, 0.0);
    if (op.interpolation == Interpolation::kBicubic) {
      weight = x < 1   ? (1 - x) * (1 + x - 1.5 * x * x)
               : x < 2 ? (1 - x) * (2 - x) * (2 - x) / 2
                       : 0;
    }
    sum += weight * line[at];
    total += weight;
  }
  return std::clamp(std::round(sum / total / level_unit) * level_unit, 0.0, 255.0);
}

// One channel of the result, row by row, before normalising.
Line AntialiasedLevels(const PrepareFrame& op, const Source& source, int channel) {
  Line levels(op.height * op.width, op.pad_level);
  const FrameFormat& format = source.format;
  const double unit = 255.0 / ((1 << format.bits) - 1);
  const auto level = [&](int x, int y) {
    const auto of = [&](int c) { return std::round(Level(source, x, y, c) / unit); };
    if (op.colour != Colour::kGrey)
      return of(op.colour == Colour::kBgr ? 2 - channel : channel) * unit;
    return std::round(0.299 * of(0) + 0.587 * of(1) + 0.114 * of(2)) * unit;
  };
  // Pillow filters along the rows first, unless the picture loses far more rows than columns.
  const int a =
      format.height - source.size[1] > std::max(2 * (format.width - source.size[0]), 0) ? 1 : 0;
  const int b = 1 - a;
  const std::array frame = {format.width, format.height};
  const std::array result = {op.width, op.height};
  std::vector lines(frame[b], Line(frame[a]));
  for (int j = 0; j < frame[b]; ++j) {
    for (int i = 0; i < frame[a]; ++i) lines[j][i] = a == 0 ? level(i, j) : level(j, i);
  }
  const auto begin = [&](int axis) { return std::max(source.origin[axis], 0); };
  const auto end = [&](int axis) {
    return std::min(source.origin[axis] + source.size[axis], result[axis]);
  };
  for (int i = begin(a); i < end(a); ++i) {
    Line between;
    for (const Line& line : lines)
      between.push_back(Filtered(op, line, i - source.origin[a], source.size[a], unit));
    for (int j = begin(b); j < end(b); ++j) {
      levels[a == 0 ? j * op.width + i : i * op.width + j] =
          Filtered(op, between, j - source.origin[b], source.size[b], unit);
    }
  }
  return levels;
}

// The frame, on an endless plane of padding, scaled about its middle.
double WarpedLevel(const PrepareFrame& op, const Source& source, int x, int y, int channel) {
  const double width = source.format.width;
  const double height = source.format.height;
  const double step = std::max(width / op.width, height / op.height);
  const double across = (x - op.width / 2.0) * step + width / 2;
  const double down = (y - op.height / 2.0) * step + height / 2;
  double sum = 0;
  for (auto j = static_cast<int>(std::floor(down)); j < down + 1; ++j) {
    for (auto i = static_cast<int>(std::floor(across)); i < across + 1; ++i) {
      const bool inside = i >= 0 && j >= 0 && i < width && j < height;
      sum += (1 - std::abs(i - across)) * (1 - std::abs(j - down)) *
             (inside ? Level(source, i, j, channel) : op.pad_level);
    }
  }
  return sum;
}

// Before rounding and normalising.
double ExpectedLevel(const PrepareFrame& op, const Source& source, int x, int y, int channel) {
  if (source.fit == Fit::kLetterboxWarped) return WarpedLevel(op, source, x, y, channel);
  x -= source.origin[0];
  y -= source.origin[1];
  if (x < 0 || y < 0 || x >= source.size[0] || y >= source.size[1]) return op.pad_level;
  const int width = source.format.width;
  const int height = source.format.height;
  const double across = std::clamp((x + 0.5) * width / source.size[0] - 0.5, 0.0, width - 1.0);
  const double down = std::clamp((y + 0.5) * height / source.size[1] - 0.5, 0.0, height - 1.0);
  const auto resized = [&](int c) {
    double sum = 0;
    for (int j = static_cast<int>(down); j < down + 1; ++j) {
      for (int i = static_cast<int>(across); i < across + 1; ++i) {
        sum += (1 - std::abs(i - across)) * (1 - std::abs(j - down)) * Level(source, i, j, c);
      }
    }
    return sum;
  };
  if (op.colour == Colour::kGrey)
    return 0.299 * resized(0) + 0.587 * resized(1) + 0.114 * resized(2);
  return resized(op.colour == Colour::kBgr ? 2 - channel : channel);
}

class PrepareFrameTest : public BackendTest {
 protected:
  // A source with no width stands for a row of zeros.
  void ExpectPrepared(const PrepareFrame& op, std::vector<Source> sources,
                      const Result& result = {}) {
    std::vector<FrameRow> rows;
    std::vector<Memory> uploads;
    for (Source& source : sources) {
      FrameRow& row = rows.emplace_back();
      if (source.format.width == 0) continue;
      FillWithNoise(source);
      row.format = source.format;
      const ImageSize input = {op.width, op.height};
      row.placement = Place(source.format, {source.fit, input, source.crop_fraction}, input);
      if (backend() == nullptr) continue;
      row.data = uploads.emplace_back(Upload(backend()->device(), source.bytes)).get();
    }
    Case test_case;
    test_case.Input(MakeTable(rows)).Then(op, {}, result);
    const Operand output = test_case.last();
    Expect(test_case, [&](const Runner& runner) {
      return Mismatch(op, sources, output.view, runner.buffer(output.buffer));
    });
  }

 private:
  void FillWithNoise(Source& source) {
    source.bytes.resize(source.format.bytes());
    const int bits = source.format.bits;
    for (size_t i = 0; i < source.bytes.size(); ++i) {
      source.bytes[i] = random_.Int(0, bits > 8 && i % 2 == 1 ? (1 << (bits - 8)) - 1 : 255);
    }
  }

  static std::string Mismatch(const PrepareFrame& op, const std::vector<Source>& sources,
                              const View& view, const std::byte* buffer) {
    const bool is_half = view.dtype == DType::kFloat16;
    Line antialiased;
    for (int64_t i = 0; i < view.elements(); ++i) {
      const int x = i % op.width;
      const int y = i / op.width % op.height;
      const int c = i / op.width / op.height % op.channels();
      const int n = i / op.width / op.height / op.channels();
      const int64_t at = view.offset + n * view.strides[0] + c * view.strides[1] +
                         y * view.strides[2] + x * view.strides[3];
      const double value = is_half ? static_cast<float>(reinterpret_cast<const Half*>(buffer)[at])
                                   : reinterpret_cast<const float*>(buffer)[at];
      const double level = (value - op.bias[c]) / op.scale[c];
      if (op.antialiases() && x == 0 && y == 0) antialiased = AntialiasedLevels(op, sources[n], c);
      const double expected =
          op.antialiases() ? antialiased[y * op.width + x] : ExpectedLevel(op, sources[n], x, y, c);
      // Half a level for each rounding, and FP32's error in a position far along a row. An
      // antialiased level is rounded as expected, but for ties.
      const FrameFormat& format = sources[n].format;
      const double rounding = op.antialiases() ? 1
                                               : (format.pixels == PixelFormat::kNv12 ? 1 : 0.5) +
                                                     (format.width + format.height) * 255 * 0x1p-23;
      const double tolerance = rounding + 0.01 + (is_half ? 0.13 : 0);
      if (std::abs(level - expected) <= tolerance) continue;
      return absl::StrCat("frame ", n, " channel ", c, " at x ", x, ", y ", y, ": level ", level,
                          ", expected ", expected);
    }
    return "";
  }

  Random random_{7};
};
INSTANTIATE_TEST_SUITE_P(, PrepareFrameTest, testing::ValuesIn(Backends()),
                         testing::PrintToStringParamName());

constexpr Interpolation kResizes[] = {Interpolation::kLinear, Interpolation::kBilinear,
                                      Interpolation::kBicubic};

TEST_P(PrepareFrameTest, StretchesFramesOfAnySize) {
  std::vector<Source> sources;
  for (const auto [width, height] : {std::array{1, 1},
                                     {2, 300},
                                     {67, 21},
                                     {134, 42},
                                     {66, 21},
                                     {1920, 1080},
                                     {7680, 3},
                                     {30, 4000},
                                     {5, 4}}) {
    sources.push_back({.format = Format(width, height), .size = {67, 21}});
  }
  for (const Interpolation interpolation : kResizes) {
    ExpectPrepared({.height = 21, .width = 67, .interpolation = interpolation}, sources);
  }
}

TEST_P(PrepareFrameTest, AntialiasesDeepFramesAndSinglePixels) {
  for (const std::array size : {std::array{1, 1}, {9, 35}}) {
    ExpectPrepared({.height = size[1], .width = size[0], .interpolation = Interpolation::kBicubic},
                   {{.format = Format(500, 333, PixelFormat::kBgr, 16), .size = size},
                    {.format = Format(3, 700, PixelFormat::kGrey, 12), .size = size},
                    {.format = Format(4, 600, PixelFormat::kNv12), .size = size},
                    {.format = Format(500, 333), .size = size}});
  }
}

TEST_P(PrepareFrameTest, WarpsBlendTheFramesEdgesIntoThePadding) {
  std::vector<Source> sources;
  for (const FrameFormat& format : {Format(200, 99), Format(7, 9), Format(64, 37), Format(64, 36),
                                    Format(3000, 1), Format(20, 31, PixelFormat::kRgb, 10)}) {
    sources.push_back({.format = format, .fit = Fit::kLetterboxWarped});
  }
  ExpectPrepared(
      {.height = 48, .width = 64, .interpolation = Interpolation::kLinearWarp, .pad_level = 20},
      sources);
}

TEST_P(PrepareFrameTest, LetterboxesAndCrops) {
  using enum Fit;
  for (const Interpolation interpolation : kResizes) {
    ExpectPrepared({.height = 48, .width = 64, .interpolation = interpolation, .pad_level = 114},
                   {{Format(200, 99), kLetterboxTopLeft, {64, 31}},
                    {Format(200, 99), kLetterboxCentred, {64, 32}, {0, 8}},
                    {Format(50, 90), kLetterboxCentred, {27, 48}, {18, 0}},
                    {Format(64, 37), kLetterboxCentred, {64, 37}, {0, 5}},
                    {Format(2000, 1), kLetterboxTopLeft, {64, 1}},
                    {},
                    {Format(200, 99), kCentreCrop, {97, 48}, {-16, 0}},
                    {Format(90, 120), kCentreCrop, {80, 107}, {-8, -30}, 0.8},
                    {Format(1, 3000), kCentreCrop, {64, 192000}, {0, -95976}},
                    {Format(90, 120), kStretchAndCrop, {80, 60}, {-8, -6}, 0.8},
                    {Format(61, 45), kPad, {61, 45}}});
  }
}

TEST_P(PrepareFrameTest, ReadsEveryFormatIntoEveryColourOrder) {
  using enum PixelFormat;
  std::vector<FrameFormat> formats;
  for (const PixelFormat pixels : {kRgb, kBgr, kGrey}) {
    formats.push_back(Format(45, 31, pixels, 8, 5));
    formats.push_back(Format(30, 20, pixels));
    formats.push_back(Format(45, 31, pixels, 16, 6));
    formats.push_back(Format(30, 20, pixels, 10));
  }
  for (const YuvMatrix matrix : {YuvMatrix::kBt601, YuvMatrix::kBt709}) {
    for (const bool full_range : {false, true}) {
      formats.push_back({46, 34, 64, kNv12, 8, matrix, full_range});
      formats.push_back({30, 20, 31, kNv12, 8, matrix, full_range});
    }
    formats.push_back({30, 20, 30, kNv12, 8, matrix, false, /*keeps_footroom=*/true});
  }
  std::vector<Source> sources;
  for (const FrameFormat& format : formats) sources.push_back({.format = format, .size = {30, 20}});
  for (const Colour colour : {Colour::kRgb, Colour::kBgr, Colour::kGrey}) {
    for (const Interpolation interpolation : kResizes) {
      ExpectPrepared({.height = 20, .width = 30, .colour = colour, .interpolation = interpolation},
                     sources);
    }
  }
}

TEST_P(PrepareFrameTest, NormalisesIntoAnyView) {
  PrepareFrame op{.height = 33,
                  .width = 70,
                  .pad_level = 20,
                  .scale = {1 / 58.4F, 1 / 57.1F, 1 / 255.0F},
                  .bias = {-2.1F, -2.0F, 0}};
  const Source source{Format(100, 30), Fit::kLetterboxCentred, {70, 21}, {0, 6}};
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    for (const Layout& layout : {Layout{}, kDense, Layout{.channel_multiple = 8},
                                 Layout{.channels_before = 2, .channels_after = 1}}) {
      for (const Interpolation interpolation : kResizes) {
        op.interpolation = interpolation;
        ExpectPrepared(op, {source, source}, {.dtype = dtype, .layout = layout});
      }
    }
  }
}

}  // namespace
}  // namespace convlane::test
