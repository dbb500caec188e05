convlane_test(device convlane::device)
