#include "server/schedule/transfer.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/backend/resources.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::schedule {
namespace {

constexpr int64_t kPieceBytes = int64_t{2} << 20;
constexpr int64_t kPieceAlignment = 256;
constexpr int64_t kPinnedBytes = 4 * kPieceBytes;
// Copying less takes no longer than a transfer of its own.
constexpr size_t kWorthOwnTransfer = 24 << 10;

// Three lanes' crews then leave most of the cores to gRPC, most of the time.
int CopyHelpers() { return std::clamp(UsableCores() / 4 - 1, 0, 3); }

}  // namespace

absl::StatusOr<Transfer> Transfer::Make(Device& device, Queue& queue) {
  if (device.is_host()) return Transfer(device, queue, nullptr, 0);
  ASSIGN_OR_RETURN(Memory pinned, device.AllocatePinned(kPinnedBytes));
  return Transfer(device, queue, std::move(pinned), CopyHelpers());
}

absl::Status Transfer::Upload(const absl::Cord& from, std::byte* to) {
  if (pinned_ == nullptr) {
    crew_->Copy(from, to);
    return absl::OkStatus();
  }
  size_t queued = 0;
  size_t end = 0;
  for (const std::string_view chunk : from.Chunks()) {
    const size_t start = std::exchange(end, end + chunk.size());
    if (chunk.size() < kWorthOwnTransfer || !device_->IsPinned(chunk.data())) continue;
    RETURN_IF_ERROR(UploadCopy(from.Subcord(queued, start - queued), to + queued));
    sources_.push_back(from);
    RETURN_IF_ERROR(queue_->Copy(to + start, reinterpret_cast<const std::byte*>(chunk.data()),
                                 std::ssize(chunk)));
    queued = end;
  }
  return UploadCopy(from.Subcord(queued, end - queued), to + queued);
}

absl::Status Transfer::UploadCopy(const absl::Cord& from, std::byte* to) {
  const auto size = static_cast<int64_t>(from.size());
  for (int64_t start = 0; start < size; start += kPieceBytes) {
    const int64_t bytes = std::min(kPieceBytes, size - start);
    if (used_ + bytes > kPinnedBytes) {
      RETURN_IF_ERROR(Wait());
    }
    std::byte* piece = pinned_.get() + used_;
    used_ += RoundUp(bytes, kPieceAlignment);
    crew_->Copy(from.Subcord(start, bytes), piece);
    RETURN_IF_ERROR(queue_->Copy(to + start, piece, bytes));
  }
  return absl::OkStatus();
}

absl::Status Transfer::Download(const std::byte* from, std::span<std::byte> to) {
  const int64_t size = std::ssize(to);
  if (pinned_ == nullptr) {
    RETURN_IF_ERROR(queue_->Copy(to.data(), from, size));
    return queue_->Wait();
  }
  // Two pieces take turns. The queue's order keeps them behind the uploads that used their bytes.
  const auto piece = [&](int64_t start) { return pinned_.get() + start % (2 * kPieceBytes); };
  const auto bytes = [&](int64_t start) { return std::min(kPieceBytes, size - start); };
  RETURN_IF_ERROR(queue_->Copy(piece(0), from, bytes(0)));
  for (int64_t start = 0; start < size; start += kPieceBytes) {
    RETURN_IF_ERROR(Wait());
    if (const int64_t next = start + kPieceBytes; next < size) {
      RETURN_IF_ERROR(queue_->Copy(piece(next), from + next, bytes(next)));
    }
    const std::string_view arrived(reinterpret_cast<const char*>(piece(start)), bytes(start));
    crew_->Copy(absl::MakeCordFromExternal(arrived, [] {}), to.data() + start);
  }
  return absl::OkStatus();
}

absl::Status Transfer::Wait() {
  RETURN_IF_ERROR(queue_->Wait());
  used_ = 0;
  sources_.clear();
  return absl::OkStatus();
}

}  // namespace convlane::schedule
