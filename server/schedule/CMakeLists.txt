convlane_library(schedule PUBLIC convlane::backend absl::any_invocable absl::cord
                          PRIVATE convlane::host)
