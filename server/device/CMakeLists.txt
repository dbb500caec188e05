convlane_library(device PUBLIC convlane::engine absl::any_invocable absl::cord
                        PRIVATE convlane::host absl::log)
