find_package(OpenSSL REQUIRED)

convlane_library(net
  PUBLIC convlane::backend absl::any_invocable absl::statusor absl::time
  PRIVATE gRPC::grpc absl::check absl::log OpenSSL::SSL)
