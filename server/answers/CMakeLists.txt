convlane_library(answers PUBLIC convlane::request convlane::settings PRIVATE absl::log convlane::mask)
