// What a model says of one frame. Every position is in the frame's own pixels.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "client/library/named_tensor.h"
#include "kernels/ops/tensor.h"

namespace convlane::client {

using Box = std::array<float, 4>;                     // x1, y1, x2, y2
using Corners = std::array<std::array<float, 2>, 4>;  // Each x, y.
using Keypoints = std::vector<std::vector<float>>;    // Each x, y and perhaps a confidence.

// The pixels of one object, on a grid that covers `region`.
struct Mask {
  int height = 0;
  int width = 0;
  std::string counts;  // COCO's compressed run lengths, which mask::Decode reads.
  Box region = {};
};

struct SecondAnswer;

// An object that a detector found, or one of a classifier's best classes.
struct Finding {
  int64_t class_id = 0;
  std::string label;
  float score = 0;
  std::optional<Box> box;
  Keypoints keypoints;
  std::optional<Corners> corners;  // Of an oriented box, which `box` encloses.
  std::optional<Mask> mask;
  std::optional<int64_t> track_id;
  std::vector<SecondAnswer> then;  // From each second model that ran on this object.
};

struct Findings {
  std::vector<Finding> list;     // Best first, except that text is in reading order.
  bool truncated = false;        // The detector's limits cut the list.
  std::vector<std::string> cut;  // The second models that had more objects than they may run on.
};

struct ClassMap {
  Tensor classes;                   // UINT8 or INT32 [height, width]
  Box region = {};                  // The part of the frame that the map covers.
  std::vector<std::string> labels;  // By class. Empty if the model has none.
};

// Depth, or other numbers for each pixel.
struct DenseMap {
  Tensor values;    // FP32 [height, width, channels]
  Box region = {};  // The part of the frame that the map covers.
};

struct Text {
  std::string text;
  float score = 0;
};

struct Embedding {
  std::vector<float> values;
};

struct Pose {
  Keypoints keypoints;
};

// An image, or the network's own outputs.
using Outputs = std::vector<NamedTensor>;

using Answer = std::variant<Findings, ClassMap, DenseMap, Text, Embedding, Pose, Outputs>;
using Answers = std::vector<Answer>;

struct SecondAnswer {
  std::string model;
  Answer answer;
};

// What the limits left out of some answers, at any depth.
struct Omissions {
  bool truncated = false;
  std::vector<std::string> cut;  // Each model once.
};

Omissions OmissionsOf(const Answers& answers);

}  // namespace convlane::client
