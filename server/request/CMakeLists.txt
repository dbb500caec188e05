convlane_library(request PUBLIC convlane::backend convlane::text absl::cord)
