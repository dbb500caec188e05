find_package(OpenSSL REQUIRED)

convlane_library(sockets
  PUBLIC convlane::backend absl::any_invocable absl::cord absl::statusor absl::time
  PRIVATE convlane::core gRPC::grpc absl::check absl::log OpenSSL::SSL)
