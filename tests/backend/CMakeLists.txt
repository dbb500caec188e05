convlane_test(backend convlane::backend)
