convlane_library(models
  PUBLIC convlane::engine convlane::schedule absl::cord
  PRIVATE convlane::graph convlane::onnx convlane::picture convlane::settings_proto absl::log)
