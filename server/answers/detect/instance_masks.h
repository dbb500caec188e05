// Each object's mask, as a weighted sum of a frame's prototypes that is cut to the object's box.
// The device gives the prototypes and the kept objects' weights. The host sums only within the
// boxes, and codes the runs without ever holding a mask's pixels.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "server/answers/answerer.h"
#include "server/answers/detect/objects.h"
#include "server/graph/graph.h"

namespace convlane::models {

// `detections` is GatherBoxes' result for `head`, and `prototypes` is [N, prototypes, H, W].
absl::Status AddMaskOutputs(graph::Graph& graph, graph::Value head, graph::Value detections,
                            graph::Value prototypes);

// Gives each of a frame's objects its mask, and drops those whose mask is empty, as Ultralytics
// does. `results` begin with those of AddMaskOutputs. Without `frame_size`, a mask has the size
// of the network's input less its padding. Its counts are taken from `bytes_left`.
absl::Status MakeMasks(const Seen& seen, int64_t frame, std::span<const Tensor> results,
                       bool frame_size, int64_t& bytes_left, DetectedObjects& objects);

}  // namespace convlane::models
