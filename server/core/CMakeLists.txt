convlane_library(core
  PUBLIC convlane::inference_proto convlane::metrics convlane::operations convlane::repository
  PRIVATE absl::log)
target_compile_definitions(convlane_core PUBLIC CONVLANE_VERSION="${PROJECT_VERSION}")
