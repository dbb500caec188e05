#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <random>
#include <span>
#include <vector>

#include "kernels/cuda/runtime/device.h"
#include "media/nvjpeg/decoder.h"
#include "media/picture/picture.h"

namespace convlane::cuda {
namespace {

constexpr int kFiles = 20;  // More than a round, and than one launch guesses.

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
    auto decoder = nvjpeg::Decoder::Start(*gpu_.device, /*lanes=*/1);
    if (!decoder.ok()) GTEST_SKIP() << decoder.status().message();
    decoder_ = *std::move(decoder);
  }

  // Every third file has lost some of its data.
  static bool IsTorn(int seed) { return seed % 3 == 1; }

  std::vector<nvjpeg::Picture> Read() {
    std::vector<nvjpeg::Picture> pictures;
    for (int seed = 0; seed < kFiles; ++seed) {
      std::vector<std::byte>& file = files_.emplace_back(Jpeg(seed));
      if (IsTorn(seed)) file.erase(file.end() - 900, file.end() - 2);
      pictures.push_back(decoder_->Read(file).value());
    }
    return pictures;
  }

  std::vector<nvjpeg::Picture> Decode() {
    std::vector<nvjpeg::Picture> pictures = Read();
    std::vector<nvjpeg::Picture*> batch;
    for (nvjpeg::Picture& picture : pictures) batch.push_back(&picture);
    EXPECT_EQ(decoder_->Decode(batch, /*lane=*/0), absl::OkStatus());
    return pictures;
  }

  std::vector<std::vector<std::byte>> files_;  // The pictures refer to them.
  Gpu gpu_;
  std::unique_ptr<nvjpeg::Decoder> decoder_;
};

TEST_F(JpegTest, GuessesAsTheHostWould) {
  const std::vector<nvjpeg::Picture> before = Read();
  const std::vector<nvjpeg::Picture> after = Decode();
  for (int seed = 0; seed < kFiles; ++seed) {
    const JpegWalk walk = before[seed].jpeg.codes.walk();
    for (int i = 0; i < walk.stretch_count; ++i) {
      ASSERT_TRUE(after[seed].jpeg.codes.stretches()[i] == walk.Guess(walk.stretches[i])) << i;
    }
    EXPECT_EQ(after[seed].rgb == nullptr, IsTorn(seed));
  }
}

TEST_F(JpegTest, DecodesEachIntactPictureAsLibjpegDoes) {
  const std::vector<nvjpeg::Picture> pictures = Decode();
  for (int seed = 0; seed < kFiles; ++seed) {
    if (IsTorn(seed)) continue;
    const Tensor expected = DecodePicture(Jpeg(seed)).value();
    const int64_t bytes = expected.type().bytes();
    const Memory& rgb = pictures[seed].rgb;
    ASSERT_NE(rgb, nullptr);

    std::vector<uint8_t> decoded(bytes);
    const auto queue = gpu_.device->NewQueue().value();
    ASSERT_TRUE(queue->Copy(reinterpret_cast<std::byte*>(decoded.data()), rgb.get(), bytes).ok());
    ASSERT_TRUE(queue->Wait().ok());
    int worst = 0;
    for (int64_t i = 0; i < bytes; ++i) {
      worst = std::max(worst, std::abs(decoded[i] - expected.values<uint8_t>()[i]));
    }
    EXPECT_LE(worst, 1);
  }
}

}  // namespace
}  // namespace convlane::cuda
