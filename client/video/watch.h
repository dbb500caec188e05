// Runs a model on a video file or a camera, and goes on when the camera or the server returns.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "client/library/connection.h"
#include "client/library/inference.h"
#include "client/video/source.h"
#include "client/video/timeline.h"

namespace convlane::watch {

struct Picture : Timeline::Place {
  std::optional<client::Answers> answers;  // Unless it was skipped or damaged.
  std::string skipped;                     // "rate" or "overload"
  bool damaged = false;
  std::optional<Tensor> pixels;  // Upright RGB, if they are wanted and it has answers.
};

struct Options {
  client::Connection connection;
  client::InferRequest request;  // Without inputs.
  std::string location;          // A path or a URL.
  CameraTrust trust;
  bool wants_pixels = false;

  // For each picture, in display order. An error ends the watch.
  std::function<absl::Status(Picture&, const VideoInfo&)> on_picture;
  std::function<void(std::string_view)> on_outage;
  std::function<bool()> stopped;  // Any thread may ask.
};

// Calls back on this thread, until a file ends or `stopped` says so. A failure before the first
// picture is final, and so is a file's if it lasts for the connection's timeout.
absl::Status Watch(const Options& options);

}  // namespace convlane::watch
