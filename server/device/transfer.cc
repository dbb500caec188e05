#include "server/device/transfer.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/backend/resources.h"
#include "kernels/ops/arithmetic.h"
#include "server/device/parallel_copy.h"

namespace convlane::device {
namespace {

constexpr int64_t kPieceBytes = int64_t{2} << 20;
constexpr int64_t kPieceAlignment = 256;
constexpr int64_t kPinnedBytes = 4 * kPieceBytes;
// Copying less takes no longer than a transfer of its own.
constexpr size_t kWorthOwnTransfer = 24 << 10;
// Bridges the gap between two frames of a batch, which is shorter than a thread takes to wake.
constexpr std::chrono::microseconds kLinger(20);
// A lane keeps no more for frames, so that one huge request does not hold memory for ever.
constexpr int64_t kMostFramesBytes = int64_t{256} << 20;
constexpr int64_t kLeastFramesBytes = 4096;  // The pool lends whole pages.

// Three lanes' helpers then leave most of the cores to the transport, most of the time.
int CopyHelpers() { return std::clamp(UsableCores() / 4 - 1, 0, 3); }

// Groups the results, cut where need be, so that each group fits one piece of pinned memory.
std::vector<std::vector<Transfer::Result>> InPieces(std::span<const Transfer::Result> results) {
  std::vector<std::vector<Transfer::Result>> pieces(1);
  int64_t room = kPieceBytes;
  for (auto [from, to] : results) {
    while (!to.empty()) {
      if (room == 0) {
        pieces.emplace_back();
        room = kPieceBytes;
      }
      const int64_t bytes = std::min(room, std::ssize(to));
      pieces.back().push_back({from, to.first(bytes)});
      from += bytes;
      to = to.subspan(bytes);
      room -= bytes;
    }
  }
  return pieces;
}

}  // namespace

absl::Status Transfer::Open() {
  if (helpers_) return absl::OkStatus();
  if (!device_.is_host()) {
    ASSIGN_OR_RETURN(pinned_, device_.AllocatePinned(kPinnedBytes));
  }
  helpers_.emplace(device_.is_host() ? 0 : CopyHelpers(), kLinger);
  return absl::OkStatus();
}

absl::Status Transfer::Upload(const absl::Cord& from, std::byte* to) {
  RETURN_IF_ERROR(Open());
  if (device_.is_host()) {
    ParallelCopy(from, to, *helpers_);
    return absl::OkStatus();
  }
  size_t queued = 0;
  size_t end = 0;
  for (const std::string_view chunk : from.Chunks()) {
    const size_t start = std::exchange(end, end + chunk.size());
    if (chunk.size() < kWorthOwnTransfer || !device_.IsPinned(chunk.data())) continue;
    RETURN_IF_ERROR(UploadCopy(from.Subcord(queued, start - queued), to + queued));
    sources_.push_back(from);
    RETURN_IF_ERROR(queue_.Copy(to + start, reinterpret_cast<const std::byte*>(chunk.data()),
                                std::ssize(chunk)));
    queued = end;
  }
  return UploadCopy(from.Subcord(queued, end - queued), to + queued);
}

absl::StatusOr<Memory> Transfer::Place(const absl::Cord& from) {
  if (device_.is_host()) {
    const auto kept = std::make_shared<absl::Cord>(from);
    const auto flat = kept->TryFlat();
    if (flat && std::bit_cast<uintptr_t>(flat->data()) % alignof(uint16_t) == 0) {
      return Memory(kept, reinterpret_cast<std::byte*>(const_cast<char*>(flat->data())));
    }
  }
  ASSIGN_OR_RETURN(Memory memory, Allocate(static_cast<int64_t>(from.size())));
  if (absl::Status status = Upload(from, memory.get()); !status.ok()) {
    queue_.Wait().IgnoreError();  // Part of it may be queued.
    return status;
  }
  return memory;
}

absl::StatusOr<Memory> Transfer::Allocate(int64_t bytes) {
  if (Memory lent = frames_ != nullptr ? frames_->Take(bytes) : nullptr) return lent;
  const auto wanted = static_cast<int64_t>(
      std::bit_ceil<uint64_t>(std::max({bytes, 2 * frames_bytes_, kLeastFramesBytes})));
  if (device_.is_host() || wanted > kMostFramesBytes) return device_.Allocate(bytes);
  const absl::StatusOr<Memory> block = device_.Allocate(wanted);
  if (!block.ok()) return device_.Allocate(bytes);
  // The smaller block goes with the last of its frames.
  frames_ = std::make_shared<MemoryPool>(*block, wanted);
  frames_bytes_ = wanted;
  return frames_->Take(bytes);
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
    ParallelCopy(from.Subcord(start, bytes), piece, *helpers_);
    RETURN_IF_ERROR(queue_.Copy(to + start, piece, bytes));
  }
  return absl::OkStatus();
}

absl::Status Transfer::Download(std::span<const Result> results) {
  RETURN_IF_ERROR(Open());
  if (device_.is_host()) {
    for (const auto& [from, to] : results) {
      if (to.empty()) continue;
      RETURN_IF_ERROR(queue_.Copy(to.data(), from, std::ssize(to)));
    }
    return queue_.Wait();
  }
  // Two pieces take turns. The queue's order keeps them behind the uploads that used their bytes.
  const auto piece = [&](size_t index) { return pinned_.get() + index % 2 * kPieceBytes; };
  const std::vector<std::vector<Result>> pieces = InPieces(results);
  RETURN_IF_ERROR(QueueDownloads(pieces[0], piece(0)));
  for (size_t index = 0; index < pieces.size(); ++index) {
    RETURN_IF_ERROR(Wait());
    if (index + 1 < pieces.size()) {
      RETURN_IF_ERROR(QueueDownloads(pieces[index + 1], piece(index + 1)));
    }
    const char* arrived = reinterpret_cast<const char*>(piece(index));
    for (const auto& [from, to] : pieces[index]) {
      ParallelCopy(absl::MakeCordFromExternal({arrived, to.size()}, [] {}), to.data(), *helpers_);
      arrived += to.size();
    }
  }
  return absl::OkStatus();
}

absl::Status Transfer::QueueDownloads(std::span<const Result> parts, std::byte* piece) {
  while (!parts.empty()) {
    const std::byte* from = parts[0].from;
    int64_t bytes = 0;
    for (; !parts.empty() && parts[0].from == from + bytes; parts = parts.subspan(1)) {
      bytes += std::ssize(parts[0].to);
    }
    RETURN_IF_ERROR(queue_.Copy(piece, from, bytes));
    piece += bytes;
  }
  return absl::OkStatus();
}

absl::Status Transfer::Wait() {
  RETURN_IF_ERROR(queue_.Wait());
  used_ = 0;
  sources_.clear();
  return absl::OkStatus();
}

}  // namespace convlane::device
