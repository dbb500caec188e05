convlane_library(repository PUBLIC convlane::pipelines PRIVATE absl::log)
