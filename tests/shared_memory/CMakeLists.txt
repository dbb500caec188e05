convlane_test(shared_memory
  convlane::client convlane::inference_grpc convlane::shared_memory convlane::sockets)
