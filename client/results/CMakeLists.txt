find_package(nlohmann_json CONFIG REQUIRED)

convlane_library(results PUBLIC convlane::client nlohmann_json::nlohmann_json)
