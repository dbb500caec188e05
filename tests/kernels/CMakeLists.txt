convlane_test(kernels convlane::cpu convlane::tester)
