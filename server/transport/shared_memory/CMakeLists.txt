convlane_library(shared_memory PUBLIC convlane::core PRIVATE rt)
