convlane_library(repository PUBLIC convlane::models PRIVATE absl::log)
