convlane_test(sockets convlane::sockets gRPC::grpc)
