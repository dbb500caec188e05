// The stages that turn picture files into pixels: on the GPU's own decoder where there is one and
// it can be trusted with the file, and otherwise on the host.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/backend/device.h"
#include "kernels/backend/thread_pool.h"
#include "server/device/job.h"
#include "server/frames/frame.h"

namespace convlane::models {

// Thread-safe. It outlives its stages, and the GPU outlives it.
class Decoders {
 public:
  // Of a GPU's executor. While the hardware decodes one batch, the next are checked and set up.
  static constexpr int kJpegLanes = 8;

  Decoders();
  ~Decoders();

  // Starts the GPU's decoder, and names what decodes JPEG files for `device`: "nvjpeg" or "cpu".
  std::string_view Start(Device& device);

  // Decodes those of the frames that are encoded, refuses samples that have more than their
  // format's bits, and goes on with `then`. The frames last until then.
  absl::StatusOr<device::Stage> Decode(std::span<Frame> frames, Device& device,
                                       device::NextStage then);

 private:
  class JpegRunner;
  class Decoding;

  JpegRunner* JpegRunnerOf(Device& device);  // Null if it has none.

  ThreadPool helpers_;  // For requests of several files.
  std::once_flag started_;
  std::unique_ptr<JpegRunner> jpeg_;
};

}  // namespace convlane::models
