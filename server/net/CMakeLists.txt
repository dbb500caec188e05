convlane_library(net
  PUBLIC absl::any_invocable absl::statusor
  PRIVATE convlane::backend gRPC::grpc absl::check absl::log)
