find_package(simdjson CONFIG REQUIRED)

convlane_library(settings
  PUBLIC convlane::onnx convlane::settings_proto convlane::text
  PRIVATE convlane::engine simdjson::simdjson utf8_range::utf8_validity)
