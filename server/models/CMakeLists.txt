convlane_library(models PUBLIC convlane::answers convlane::frames
                        PRIVATE convlane::picture absl::str_format)
