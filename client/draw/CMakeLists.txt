convlane_library(draw PUBLIC convlane::ops)
