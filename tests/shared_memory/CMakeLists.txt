convlane_test(shared_memory convlane::shared_memory convlane::sockets)
