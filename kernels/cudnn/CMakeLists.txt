convlane_library(cudnn PUBLIC convlane::backend)
