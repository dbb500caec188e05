convlane_library(text PUBLIC convlane::ops PRIVATE utf8_range::utf8_validity)
