find_path(BOOST_INCLUDE_DIR boost/beast.hpp REQUIRED)

convlane_library(http PUBLIC absl::statusor PRIVATE absl::log absl::strings)
target_include_directories(convlane_http SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
# It is not hot, and Beast is slow to optimise.
set_source_files_properties(server.cc PROPERTIES COMPILE_OPTIONS -O0)
