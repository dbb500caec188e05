find_package(prometheus-cpp CONFIG REQUIRED)
find_path(BOOST_INCLUDE_DIR boost/beast.hpp REQUIRED)

convlane_library(metrics PUBLIC convlane::device PRIVATE absl::log prometheus-cpp::core)
target_include_directories(convlane_metrics SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
# It is not hot, and Beast is slow to optimise.
set_source_files_properties(http_server.cc PROPERTIES COMPILE_OPTIONS -O0)
