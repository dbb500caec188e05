find_package(prometheus-cpp CONFIG REQUIRED)

convlane_library(metrics PUBLIC convlane::schedule PRIVATE prometheus-cpp::pull)
