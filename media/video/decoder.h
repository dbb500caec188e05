// What decodes one stream's packets: a library on the host, or a device's engine.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/ops/vision/frame_row.h"
#include "media/video/access_unit.h"

namespace convlane::video {

struct Pixels {
  FrameFormat format;
  absl::Cord data;
};

// A decoded picture, still in its decoder's form. It may outlive the decoder, and any thread may
// read it while the decoder goes on.
class Picture {
 public:
  struct Facts {
    int64_t tag = 0;  // Its packet's.
    int width = 0;
    int height = 0;
    bool is_interlaced = false;
  };

  virtual ~Picture() = default;

  virtual Facts facts() const = 0;
  // Slow. NV12 where that loses nothing, and otherwise RGB.
  virtual absl::StatusOr<Pixels> Read(int clockwise_quarter_turns) const = 0;
};

using Pictures = std::vector<std::unique_ptr<Picture>>;

// One thread at a time uses it. It knows nothing of which pictures refer to which.
class Decoder {
 public:
  // What is known of a packet as soon as it is decoded, which may be long before it is shown.
  struct Report {
    bool began_picture = false;
    bool has_fault = false;
    bool lacks_references = false;
    Pictures shown;  // In display order.
  };

  // Told the decoder's whole memory whenever that changes. An error forbids the change.
  using HoldBytes = std::function<absl::Status(int64_t bytes)>;

  virtual ~Decoder() = default;

  // Bad data is no error, but a fault. After an error, the decoder is of no more use.
  virtual absl::StatusOr<Report> Decode(std::string_view packet, const AccessUnit& unit,
                                        int64_t tag) = 0;
  // Takes a packet's parameter sets, and leaves its picture.
  virtual void Skim(std::string_view packet) = 0;
  // Gives up the pictures that wait to be shown, and forgets all but the parameter sets.
  virtual Pictures Drain() = 0;
};

// libavcodec's, which works on the calling thread. An H.264 stream need not say how far it reorders
// its pictures. If it `is_live`, finding out may cost a picture; otherwise it costs a delay.
absl::StatusOr<std::unique_ptr<Decoder>> OpenHostDecoder(Codec codec, bool is_live,
                                                         Decoder::HoldBytes hold);

}  // namespace convlane::video
