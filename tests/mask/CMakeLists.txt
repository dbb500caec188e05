convlane_test(mask convlane::mask)
