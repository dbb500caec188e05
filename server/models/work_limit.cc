#include "server/models/work_limit.h"

#include "absl/strings/str_cat.h"
#include "server/device/estimate.h"

namespace convlane::models {
namespace {

// DETR is trained at up to 1333x800, and Segment Anything at 1024x1024.
constexpr int64_t kPicturePixels = 1'100'000;
// Such a model does not say which size is its own, so any of these may be.
constexpr double kPictureAllowance = 10;

}  // namespace

SizeKind KindOfOpenSize(int64_t pixels) {
  return pixels <= kPicturePixels ? SizeKind::kPicture : SizeKind::kOther;
}

absl::Status CheckWork(const Program& program, const Backend& backend, SizeKind kind,
                       double max_seconds) {
  if (kind == SizeKind::kOwn) return absl::OkStatus();
  absl::Status status = device::CheckWork(program, backend, max_seconds);
  if (status.ok() || kind == SizeKind::kOther) return status;
  if (device::CheckWork(program, backend, kPictureAllowance * max_seconds).ok()) {
    return absl::OkStatus();
  }
  return {status.code(), absl::StrCat(status.message(), ", and one picture of this size may take ",
                                      kPictureAllowance, " times that")};
}

std::string DescribeWorkLimit(double max_seconds) {
  return absl::StrCat("sizes are open, so --max-work refuses a request that is estimated at over ",
                      max_seconds, " s, or ", kPictureAllowance * max_seconds,
                      " s for one picture of up to ", kPicturePixels, " pixels");
}

}  // namespace convlane::models
