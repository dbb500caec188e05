find_package(prometheus-cpp CONFIG REQUIRED)

convlane_library(metrics PUBLIC convlane::http convlane::device PRIVATE prometheus-cpp::core)
