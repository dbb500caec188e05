// The subcommands of `convlane`, and their options as main.cc parses them. Choices that the wire
// has as enums are spelt as on the command line: "same_upper", "fp16".
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/library/connection.h"
#include "client/load/measurement.h"
#include "client/load/verdict.h"
#include "client/video/url.h"

namespace convlane::command {

struct ServerOptions {
  client::Connection connection;
  std::string backend;
  std::vector<std::string> secret_files;  // Those that `connection` was read from.
};

struct OperationOptions {
  enum class Kind : uint8_t { kConv, kFilter, kMaxPool, kMinPool, kFocus, kUpsample };

  Kind kind = Kind::kConv;
  std::string weights;
  std::string bias;
  std::string taps;
  std::vector<int64_t> kernel;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads;
  std::vector<int64_t> scales;
  std::optional<int64_t> groups;
  std::string auto_pad = "notset";
  std::string weight_layout = "oihw";
  std::string border = "zero";
  std::string activation = "none";
  std::optional<float> min;
  std::optional<float> max;
  std::optional<float> slope;
};

struct ChainOptions {
  std::vector<OperationOptions> operations;
  std::string layout = "channels_last";
  std::string result_type;
  std::string precision = "auto";
};

struct RunOptions {
  std::string input;
  std::string output;
  ChainOptions chain;
  bool show_steps = false;
  bool quiet = false;
};

struct ModelOptions {
  std::string name;
  std::string version;
  std::optional<double> score_threshold;
  std::optional<double> iou_threshold;
  std::optional<std::string> classes;
  std::optional<int64_t> top_k;
  std::vector<std::string> regions;  // x1,y1,x2,y2
  std::optional<int64_t> tile;
  std::optional<double> overlap;
  bool frame_size = false;
  bool track = false;
  std::optional<double> max_fps;
  std::vector<std::string> parameters;  // KEY=VALUE
};

struct InferOptions {
  ModelOptions model;
  std::vector<std::string> inputs;
  std::vector<std::string> named_inputs;  // NAME=FILE
  watch::CameraTrust camera_trust;
  std::string output;
  bool json = false;
  int jobs = 4;
};

struct LoadOptions {
  ModelOptions model;
  ChainOptions chain;

  std::vector<std::string> inputs;
  std::string send = "auto";
  std::vector<int64_t> size = {640, 640};  // Width, height.
  std::vector<std::string> shapes;         // [NAME=]1,3,224,224
  std::string dtype = "uint8";

  load::Load load;
  std::vector<int> concurrency = {1};
  std::vector<int> cameras;
  double fps = 30;
  bool newest_wins = false;
  bool search = false;
  int max_cameras = 4096;
  load::Objectives objectives;

  std::string json_path;
  std::string svg_path;
};

absl::Status RunOperations(const ServerOptions& server, const RunOptions& options);
absl::Status ListModels(const ServerOptions& server, bool json);
absl::Status Infer(const ServerOptions& server, const InferOptions& options);
// Gives whether the objectives were met.
absl::StatusOr<bool> RunLoad(const ServerOptions& server, const LoadOptions& options);

}  // namespace convlane::command
