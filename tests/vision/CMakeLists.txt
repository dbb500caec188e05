convlane_test(vision convlane::tester)
