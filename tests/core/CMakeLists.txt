convlane_test(core convlane::core)
