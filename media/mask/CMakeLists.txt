convlane_library(mask PUBLIC absl::statusor PRIVATE absl::status_macros absl::strings)
