#include "server/models/staging.h"

#include <algorithm>
#include <bit>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::models {
namespace {

// More than this is given back, so that one huge request does not hold memory for ever.
constexpr int64_t kMaxKeptBytes = int64_t{256} << 20;
// The host's memory is quick to get again.
constexpr int64_t kMaxKeptHostBytes = int64_t{32} << 20;

}  // namespace

absl::Status Staging::Begin(int64_t placed_bytes) {
  used_ = 0;
  table_.clear();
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
  std::byte* address = memory_.get() + used_;
  used_ += RoundUp(static_cast<int64_t>(data.size()), kBufferAlignment);
  CHECK_LE(used_, capacity_);
  RETURN_IF_ERROR(transfer_.Upload(data, address));
  return address;
}

std::span<char> Staging::Table(const engine::Plan::Port& port) {
  table_port_ = port.address;
  table_.resize(port.bytes);
  return table_;
}

absl::Status Staging::Finish() {
  return table_.empty() ? absl::OkStatus() : transfer_.Upload(absl::Cord(table_), table_port_);
}

void Staging::End() {
  if (!device_.is_host() || capacity_ <= kMaxKeptHostBytes) return;
  memory_ = nullptr;
  capacity_ = 0;
}

}  // namespace convlane::models
