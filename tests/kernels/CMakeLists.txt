convlane_test(kernels convlane::tester)
