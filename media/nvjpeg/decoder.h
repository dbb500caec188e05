// The GPU's hardware JPEG decoder, through nvJPEG.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend/device.h"
#include "media/picture/jpeg_scan.h"

namespace convlane::nvjpeg {

// A file that the hardware takes, if it proves to be intact.
struct Picture {
  int width = 0;
  int height = 0;
  std::vector<std::byte> completed;  // If the file lacks its tables, `jpeg` refers to this copy.
  BaselineJpeg jpeg;
  Memory rgb;  // UINT8 [height, width, 3] in the GPU's memory, once it is decoded.
};

// Thread-safe, but each lane is for one thread at a time.
class Decoder {
 public:
  // Loads nvJPEG, which takes a moment. UNAVAILABLE, with the reason, if `gpu` has no such decoder.
  static absl::StatusOr<std::unique_ptr<Decoder>> Start(Device& gpu, int lanes);
  virtual ~Decoder() = default;

  // The hardware takes as long for one picture as for this many.
  virtual int pictures_per_round() const = 0;

  // The host's part of the work. Nothing if the host had better decode the file too. The picture
  // refers to `file`.
  virtual std::optional<Picture> Read(std::span<const std::byte> file) const = 0;
  // Checks the pictures, decodes those that are intact and fit the GPU, and sleeps until that is
  // done. After an error, none has pixels.
  virtual absl::Status Decode(std::span<Picture* const> pictures, int lane) = 0;
};

}  // namespace convlane::nvjpeg
