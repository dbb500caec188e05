convlane_test(ops convlane::ops)
