find_package(OpenSSL REQUIRED)

convlane_library(rpc
  PUBLIC convlane::metrics convlane::models convlane::net convlane::operations
  PRIVATE convlane::inference_grpc convlane::operations_grpc
          absl::log OpenSSL::Crypto utf8_range::utf8_validity)
target_compile_definitions(convlane_rpc PUBLIC CONVLANE_VERSION="${PROJECT_VERSION}")
