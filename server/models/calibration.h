// `precision: INT8`: chooses grids from pictures, and leaves in floats the layers that lose most.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "server/device/context.h"
#include "server/graph/quantization.h"
#include "server/onnx/model.h"
#include "server/settings/settings.h"

namespace convlane::models {

struct Calibration {
  graph::Quantization quantization;
  std::string summary;  // "19 of 21 layers in 8 bits, 99.3% agreement with FP32 on ..."
};

// The same pictures give the same result on one kind of processor. Refuses a back end without 8-bit
// kernels, and a model that ends too far from FP32 on the pictures that were held back.
absl::StatusOr<Calibration> Calibrate(device::Context& context, const onnx::Model& model,
                                      const Settings& settings, const Backend& backend);

}  // namespace convlane::models
