#include "server/frames/decoders.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "kernels/backend/resources.h"
#include "media/nvjpeg/decoder.h"
#include "media/picture/picture.h"
#include "server/device/lane.h"
#include "server/device/work.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

using device::Stage;

// Shared by all requests. More would let one client's files crowd out the others' work.
constexpr int kMostDecodingCores = 14;

absl::StatusOr<std::unique_ptr<nvjpeg::Decoder>> StartNvjpeg([[maybe_unused]] Device& gpu) {
#ifdef CONVLANE_CUDA
  return nvjpeg::Decoder::Start(gpu, Decoders::kJpegLanes);
#else
  return absl::UnavailableError("this build has no CUDA");
#endif
}

std::span<const std::byte> FileOf(Frame& frame) {
  return std::as_bytes(std::span(frame.data.Flatten()));
}

bool HasSpareBits(const FrameFormat& format) { return format.bits > 8 && format.bits < 16; }

// The data comes in pieces at any alignment, and the rows' padding may hold anything.
absl::Status CheckSpareBits(const Frame& frame) {
  const FrameFormat& format = frame.format;
  const int64_t row_bytes = format.width * (format.pixels == PixelFormat::kGrey ? 2 : 6);
  uint8_t high_bytes = 0;
  int64_t column = 0;
  for (std::string_view piece : frame.data.Chunks()) {
    while (!piece.empty()) {
      const int64_t in_row = std::min(std::ssize(piece), format.pitch_bytes - column);
      const int64_t shown = std::min(in_row, row_bytes - column);
      for (int64_t i = 1 - column % 2; i < shown; i += 2) high_bytes |= piece[i];
      piece.remove_prefix(in_row);
      column = (column + in_row) % format.pitch_bytes;
    }
  }
  const int used = 8 + std::bit_width(high_bytes);
  if (used <= format.bits) return absl::OkStatus();
  return Invalid("parameter bits is ", int{format.bits}, ", but the frame has samples of ", used,
                 " bits; leave it out if the camera fills the highest bits");
}

absl::Status DecodeOnHost(Frame& frame) {
  if (std::exchange(frame.is_encoded, false)) {
    ASSIGN_OR_RETURN(const Tensor pixels, DecodePicture(FileOf(frame)));
    CHECK_EQ(pixels.type().bytes(), frame.format.bytes());
    frame.data = ToCord(pixels);
  }
  return HasSpareBits(frame.format) ? CheckSpareBits(frame) : absl::OkStatus();
}

struct JpegEntry : device::BatchEntry {
  std::vector<std::optional<nvjpeg::Picture>> pictures;  // By frame.
};

}  // namespace

class Decoders::JpegRunner final : public device::Runner {
 public:
  explicit JpegRunner(std::unique_ptr<nvjpeg::Decoder> decoder) : decoder_(std::move(decoder)) {}

  const nvjpeg::Decoder& decoder() const { return *decoder_; }
  device::Unit unit() const override { return device::Unit::kJpegDecoder; }
  int max_batch() const override { return decoder_->pictures_per_round(); }

  absl::Status Run(std::span<device::BatchEntry* const> batch, device::Lane& lane) override {
    const device::Clock::time_point start = device::Clock::now();
    std::vector<nvjpeg::Picture*> pictures;
    for (device::BatchEntry* entry : batch) {
      for (std::optional<nvjpeg::Picture>& picture : static_cast<JpegEntry*>(entry)->pictures) {
        if (picture) pictures.push_back(&*picture);
      }
    }
    const absl::Status status = decoder_->Decode(pictures, lane.index());
    LOG_IF_EVERY_N_SEC(WARNING, !status.ok(), 60)
        << status.message() << "; the CPU decodes those frames";
    const double micros = device::Micros(device::Clock::now() - start);
    for (device::BatchEntry* entry : batch) entry->timing.decode_us = micros;
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<nvjpeg::Decoder> decoder_;
};

// One request's files. Each stage owns it.
class Decoders::Decoding : public std::enable_shared_from_this<Decoding> {
 public:
  Decoding(ThreadPool& helpers, std::span<Frame> frames, device::NextStage then)
      : helpers_(helpers), frames_(frames), then_(std::move(then)) {}

  // Decodes the frames that `jpeg`, if there is one, does not take.
  absl::StatusOr<Stage> OnHost(JpegRunner* jpeg) {
    entry_.pictures.assign(frames_.size(), std::nullopt);
    std::vector<absl::Status> outcomes(frames_.size());
    helpers_.ForEach(std::ssize(frames_), [&](int64_t i) {
      Frame& frame = frames_[i];
      if (jpeg != nullptr) entry_.pictures[i] = jpeg->decoder().Read(FileOf(frame));
      if (!entry_.pictures[i]) outcomes[i] = DecodeOnHost(frame);
    });
    for (size_t i = 0; i < frames_.size(); ++i) {
      if (outcomes[i].ok()) continue;
      return frames_.size() == 1 ? outcomes[i] : About(absl::StrCat("frame ", i), outcomes[i]);
    }
    entry_.items = static_cast<int>(std::ranges::count_if(frames_, &Frame::is_encoded));
    if (entry_.items == 0) return then_();
    return Stage::InBatch(*jpeg, entry_, [self = shared_from_this()] { return self->AfterGpu(); });
  }

 private:
  absl::StatusOr<Stage> AfterGpu() {
    for (size_t i = 0; i < frames_.size(); ++i) {
      const std::optional<nvjpeg::Picture>& picture = entry_.pictures[i];
      if (!picture || picture->rgb == nullptr) continue;
      frames_[i] = {.format = frames_[i].format, .resident = picture->rgb};
    }
    if (std::ranges::none_of(frames_, &Frame::is_encoded)) return then_();
    // The host has the last word on a file that the GPU would not take.
    return Stage::OnHost(&device::Timing::decode_us,
                         [self = shared_from_this()] { return self->OnHost(nullptr); });
  }

  ThreadPool& helpers_;
  const std::span<Frame> frames_;
  device::NextStage then_;
  JpegEntry entry_;
};

Decoders::Decoders() : helpers_(std::min(UsableCores(), kMostDecodingCores) - 1) {}
Decoders::~Decoders() = default;

std::string_view Decoders::Start(Device& device) {
  return JpegRunnerOf(device) != nullptr ? "nvjpeg" : "cpu";
}

absl::StatusOr<Stage> Decoders::Decode(std::span<Frame> frames, Device& device,
                                       device::NextStage then) {
  // A request's frames are all files, or all pixels of one format.
  const bool are_files = frames[0].is_encoded;
  if (!are_files && !HasSpareBits(frames[0].format)) return then();
  const auto decoding = std::make_shared<Decoding>(helpers_, frames, std::move(then));
  return Stage::OnHost(&device::Timing::decode_us, [this, decoding, &device, are_files] {
    return decoding->OnHost(are_files ? JpegRunnerOf(device) : nullptr);
  });
}

Decoders::JpegRunner* Decoders::JpegRunnerOf(Device& device) {
  if (device.is_host()) return nullptr;
  std::call_once(started_, [&] {
    absl::StatusOr<std::unique_ptr<nvjpeg::Decoder>> decoder = StartNvjpeg(device);
    LOG_IF(INFO, !decoder.ok()) << "JPEG frames are decoded on the CPU: "
                                << decoder.status().message();
    if (decoder.ok()) jpeg_ = std::make_unique<JpegRunner>(*std::move(decoder));
  });
  return jpeg_.get();
}

}  // namespace convlane::models
