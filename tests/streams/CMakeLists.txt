convlane_test(streams convlane::streams)
