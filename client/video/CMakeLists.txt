convlane_library(watch PUBLIC convlane::client convlane::video)
