convlane_test(grpc convlane::grpc)
