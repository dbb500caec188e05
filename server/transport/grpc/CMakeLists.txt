convlane_library(grpc
  PUBLIC convlane::access convlane::core convlane::shared_memory
  PRIVATE convlane::inference_grpc convlane::operations_grpc convlane::streams absl::log)
