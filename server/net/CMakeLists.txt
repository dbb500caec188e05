convlane_library(net
  PUBLIC convlane::backend absl::any_invocable
  PRIVATE gRPC::grpc absl::check absl::log)
