find_package(prometheus-cpp CONFIG REQUIRED)

convlane_library(metrics PUBLIC convlane::http convlane::schedule PRIVATE prometheus-cpp::core)
