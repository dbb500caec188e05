convlane_library(pipelines PUBLIC convlane::models PRIVATE convlane::mask)
