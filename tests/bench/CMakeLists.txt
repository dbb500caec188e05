convlane_test(bench convlane::bench convlane::schedule)
