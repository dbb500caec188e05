convlane_library(oracle PUBLIC convlane::ops)
