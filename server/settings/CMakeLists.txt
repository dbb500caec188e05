convlane_library(settings
  PUBLIC convlane::onnx convlane::settings_proto convlane::text
  PRIVATE convlane::engine utf8_range::utf8_validity)
