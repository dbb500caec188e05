convlane_test(schedule convlane::schedule)
