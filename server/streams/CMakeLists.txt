convlane_library(streams PUBLIC convlane::core convlane::video)
