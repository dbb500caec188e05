convlane_library(grpc
  PUBLIC convlane::access convlane::core
  PRIVATE convlane::inference_grpc convlane::operations_grpc absl::log)
