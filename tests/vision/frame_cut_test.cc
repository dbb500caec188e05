#include "kernels/ops/vision/frame_cut.h"

#include <algorithm>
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

using Interpolation = PrepareFrame::Interpolation;
using Bytes = std::vector<uint8_t>;

constexpr int kWidth = 62;
constexpr int kHeight = 46;
constexpr int kPitch = 400;
constexpr ImageSize kInput = {20, 12};

class FrameCutTest : public BackendTest {
 protected:
  FrameCutTest() {
    Random random(11);
    for (uint8_t& byte : noise_) byte = random.Int(0, 255);
  }

  FrameRow Row(const Bytes& bytes, const FrameFormat& format, const Cut& cut) {
    const Placement placement = Place(cut.FormatIn(format), {Fit::kStretch, kInput}, kInput);
    if (backend() == nullptr) return {};
    return cut.RowIn(uploads_.emplace_back(Upload(backend()->device(), bytes)).get(), format,
                     placement);
  }

  // `expected(levels, i)` gives element i of the first row's levels, from those of all the rows.
  template <class Expected>
  void ExpectLevels(Interpolation interpolation, const std::vector<FrameRow>& rows,
                    double tolerance, Expected expected) {
    const PrepareFrame op{kInput.height, kInput.width, PrepareFrame::Colour::kRgb, interpolation};
    Case test_case;
    test_case.Input(MakeTable(rows)).Then(op, {}, {.layout = kDense});
    const Operand output = test_case.last();
    Expect(test_case, [&](const Runner& runner) -> std::string {
      const float* levels =
          reinterpret_cast<const float*>(runner.buffer(output.buffer)) + output.view.offset;
      for (int i = 0; i < 3 * kInput.width * kInput.height; ++i) {
        if (std::abs(levels[i] - expected(levels, i)) <= tolerance) continue;
        return absl::StrCat("element ", i, " is ", levels[i], ", expected ", expected(levels, i));
      }
      return "";
    });
  }

  void ExpectSame(Interpolation interpolation, const FrameRow& cut, const FrameRow& copy) {
    ExpectLevels(interpolation, {cut, copy}, 0, [](const float* levels, int i) {
      return levels[3 * kInput.width * kInput.height + i];
    });
  }

  Bytes noise_ = Bytes(size_t{kPitch} * kHeight * 3 / 2);
  std::vector<Memory> uploads_;
};
INSTANTIATE_TEST_SUITE_P(, FrameCutTest, testing::ValuesIn(Backends()),
                         testing::PrintToStringParamName());

constexpr Interpolation kResizes[] = {Interpolation::kLinear, Interpolation::kBicubic};

TEST_P(FrameCutTest, ACropIsPreparedAsACopyOfItsPixelsIs) {
  using enum PixelFormat;
  for (const auto [pixels, bits] : {std::pair{kRgb, 8}, {kGrey, 8}, {kBgr, 16}, {kGrey, 16}}) {
    const FrameFormat format{kWidth, kHeight, kPitch, pixels, static_cast<uint8_t>(bits)};
    const Cut crop = Cut::Whole(format).Part(7, 5, 33, 9);
    const int pixel_bytes = (pixels == kGrey ? 1 : 3) * bits / 8;
    const Bytes copy(noise_.begin() + 5 * kPitch + 7 * pixel_bytes, noise_.end());
    for (const Interpolation interpolation : kResizes) {
      ExpectSame(interpolation, Row(noise_, format, crop),
                 Row(copy, crop.FormatIn(format), Cut{crop.width, crop.height}));
    }
  }
}

TEST_P(FrameCutTest, ACropOfNv12KeepsEachPixelsChromaAtOddEdges) {
  const FrameFormat format{kWidth, kHeight, kPitch, PixelFormat::kNv12, 8, YuvMatrix::kBt601, true};
  // Only V varies, so red is luma + 1.402 (V - 128).
  for (int at = kPitch * kHeight; at < std::ssize(noise_); at += 2) noise_[at] = 128;
  const Cut crop = Cut::Whole(format).Part(7, 5, kInput.width, kInput.height);
  for (const Interpolation interpolation : kResizes) {
    ExpectLevels(interpolation, {Row(noise_, format, crop)}, 0.51, [&](const float*, int i) {
      const int x = 7 + i % kInput.width;
      const int y = 5 + i / kInput.width % kInput.height;
      const int v = noise_[(kHeight + y / 2) * kPitch + x / 2 * 2 + 1] - 128;
      constexpr double kGains[] = {1.402, -0.714136, 0};
      const double gain = kGains[i / kInput.width / kInput.height];
      return std::clamp(noise_[y * kPitch + x] + gain * v, 0.0, 255.0);
    });
  }
}

TEST_P(FrameCutTest, AWarpTurnsAndScalesAndPadsBeyondTheFrame) {
  const FrameFormat format{kWidth, kHeight, kPitch};
  const Cut warp{40, 12, {35.5, -6.25}, true, {0.9, 0.6}, {-1.2, 1.8}};
  ExpectLevels(Interpolation::kLinearWarp, {Row(noise_, format, warp)}, 0.52,
               [&](const float*, int i) {
                 const double across = i % kInput.width * 2 + 0.5;
                 const int down = i / kInput.width % kInput.height;
                 const double x = 35.5 + 0.9 * across - 1.2 * down;
                 const double y = -6.25 + 0.6 * across + 1.8 * down;
                 double level = 0;
                 for (int row = 0; row < kHeight; ++row) {
                   for (int column = 0; column < kWidth; ++column) {
                     level += std::max(1 - std::abs(column - x), 0.0) *
                              std::max(1 - std::abs(row - y), 0.0) *
                              noise_[row * kPitch + column * 3 + i / kInput.width / kInput.height];
                   }
                 }
                 return level;
               });
}

}  // namespace
}  // namespace convlane::test
