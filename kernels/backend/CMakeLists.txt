convlane_library(backend PUBLIC convlane::ops)
