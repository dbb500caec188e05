convlane_library(client
  PUBLIC convlane::mask convlane::ops convlane::operations_proto convlane::inference_proto gRPC::grpc++)
