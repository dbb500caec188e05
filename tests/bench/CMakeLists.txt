convlane_test(bench convlane::bench convlane::device)
