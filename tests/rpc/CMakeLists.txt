convlane_test(rpc convlane::rpc)
