convlane_test(client convlane::draw convlane::files convlane::load convlane::operations_grpc)
