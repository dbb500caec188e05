#include "server/models/staging.h"

#include <algorithm>
#include <bit>
#include <chrono>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/picture/picture.h"
#include "server/models/wire.h"

namespace convlane::models {
namespace {

// More than this is given back, so that one huge request does not hold memory for ever.
constexpr int64_t kMaxKeptBytes = int64_t{256} << 20;

}  // namespace

absl::Status Staging::Begin(int64_t placed_bytes) {
  used_ = 0;
  table_.clear();
  jpegs_.clear();
  jpeg_statuses_.clear();
  if (placed_bytes <= capacity_ && capacity_ <= std::max(kMaxKeptBytes, 2 * placed_bytes)) {
    return absl::OkStatus();
  }
  memory_ = nullptr;
  capacity_ = 0;
  const auto bytes = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(placed_bytes)));
  ASSIGN_OR_RETURN(memory_, device_.Allocate(bytes));
  capacity_ = bytes;
  return absl::OkStatus();
}

absl::StatusOr<const std::byte*> Staging::Place(const absl::Cord& data) {
  const auto flat = data.TryFlat();
  if (device_.is_host() && flat &&
      std::bit_cast<uintptr_t>(flat->data()) % alignof(uint16_t) == 0) {
    return reinterpret_cast<const std::byte*>(flat->data());
  }
  std::byte* address = Reserve(static_cast<int64_t>(data.size()));
  RETURN_IF_ERROR(transfer_.Upload(data, address));
  return address;
}

const std::byte* Staging::PlaceJpeg(std::span<const std::byte> file, const FrameFormat& format,
                                    absl::Status& status) {
  jpegs_.push_back({.file = file, .width = format.width, .rgb = Reserve(format.bytes())});
  jpeg_statuses_.push_back(&status);
  return jpegs_.back().rgb;
}

std::span<char> Staging::Table(const engine::Plan::Port& port) {
  table_port_ = port.address;
  table_.resize(port.bytes);
  return table_;
}

absl::Status Staging::Finish() {
  const auto start = std::chrono::steady_clock::now();
  RETURN_IF_ERROR(jpegs_.empty() ? absl::OkStatus() : DecodeJpegs());
  const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
  decode_us_ = jpegs_.empty() ? 0 : took.count();
  return table_.empty() ? absl::OkStatus() : transfer_.Upload(absl::Cord(table_), table_port_);
}

std::byte* Staging::Reserve(int64_t bytes) {
  std::byte* address = memory_.get() + used_;
  used_ += RoundUp(bytes, kBufferAlignment);
  CHECK_LE(used_, capacity_);
  return address;
}

absl::Status Staging::DecodeJpegs() {
  absl::Status status = DecodeOnGpu(jpegs_);
  if (status.ok()) return status;
  // nvJPEG does not say which file it refused.
  LOG_EVERY_N_SEC(WARNING, 60) << status.message() << "; the CPU decodes that batch";
  for (size_t i = 0; i < jpegs_.size(); ++i) {
    const absl::StatusOr<Tensor> pixels = DecodePicture(jpegs_[i].file);
    jpeg_statuses_[i]->Update(pixels.status());
    if (!pixels.ok()) continue;
    RETURN_IF_ERROR(transfer_.Upload(ToCord(*pixels), jpegs_[i].rgb));
  }
  return absl::OkStatus();
}

}  // namespace convlane::models
