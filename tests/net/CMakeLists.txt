convlane_test(net convlane::net gRPC::grpc)
