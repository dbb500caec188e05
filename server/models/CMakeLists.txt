convlane_library(models PUBLIC convlane::answers convlane::frames)
