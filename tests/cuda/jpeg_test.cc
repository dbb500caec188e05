#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <random>
#include <span>
#include <thread>
#include <vector>

#include "kernels/cuda/runtime/device.h"
#include "kernels/cuda/vision/jpeg_decoder.h"
#include "kernels/cuda/vision/jpeg_guess.h"
#include "media/picture/jpeg_scan.h"
#include "media/picture/picture.h"

namespace convlane::cuda {
namespace {

constexpr int kThreads = 20;  // More than a batch of either kind.

std::vector<std::byte> Jpeg(int seed) {
  Tensor pixels(TensorType::Make(DType::kUint8, {130 + 17 * seed, 129 + 31 * seed, 3}).value());
  std::mt19937 random(seed);
  for (uint8_t& value : pixels.mutable_values<uint8_t>()) value = 9 * seed + random() % 32;
  return EncodePicture(pixels, PictureFormat::kJpeg).value();
}

class JpegTest : public testing::Test {
 protected:
  void SetUp() override {
    absl::StatusOr<Gpu> gpu = OpenGpu();
    if (absl::IsUnavailable(gpu.status())) GTEST_SKIP() << gpu.status().message();
    gpu_ = std::move(gpu).value();
  }

  static void OnThreads(const auto& test) {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int seed = 0; seed < kThreads; ++seed) threads.emplace_back(test, Jpeg(seed));
  }

  Gpu gpu_;
};

class Comparing : public JpegGuesser {
  std::shared_ptr<uint32_t[]> Allocate(size_t words) const override {
    return GpuJpegGuesser().Allocate(words);
  }
  void Guess(const JpegWalk& walk) const override {
    const std::vector<JpegStretch> before(walk.stretches, walk.stretches + walk.stretch_count);
    GpuJpegGuesser().Guess(walk);
    for (size_t i = 0; i < before.size(); ++i) {
      ASSERT_TRUE(walk.stretches[i] == walk.Guess(before[i])) << i;
    }
  }
};

TEST_F(JpegTest, GuessesAsTheHostWould) {
  OnThreads([](std::vector<std::byte> file) {
    EXPECT_TRUE(IntactBaselineJpeg(file, Comparing()));
    file.erase(file.end() - 900, file.end() - 2);
    EXPECT_FALSE(IntactBaselineJpeg(file, Comparing()));
  });
}

TEST_F(JpegTest, DecodesEachThreadsPictureAsLibjpegDoes) {
  if (const absl::Status status = StartJpegDecoder(); !status.ok())
    GTEST_SKIP() << status.message();
  OnThreads([&](const std::vector<std::byte>& file) {
    const Tensor expected = DecodePicture(file).value();
    const int64_t bytes = expected.type().bytes();
    const Memory rgb = gpu_.device->Allocate(bytes).value();
    ASSERT_EQ(DecodeJpeg(file, expected.shape()[1], rgb.get()), absl::OkStatus());

    std::vector<uint8_t> decoded(bytes);
    const auto queue = gpu_.device->NewQueue().value();
    ASSERT_TRUE(queue->Copy(reinterpret_cast<std::byte*>(decoded.data()), rgb.get(), bytes).ok());
    ASSERT_TRUE(queue->Wait().ok());
    int worst = 0;
    for (int64_t i = 0; i < bytes; ++i) {
      worst = std::max(worst, std::abs(decoded[i] - expected.values<uint8_t>()[i]));
    }
    EXPECT_LE(worst, 1);
  });
}

}  // namespace
}  // namespace convlane::cuda
