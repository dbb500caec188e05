find_package(CLI11 CONFIG REQUIRED)

convlane_library(command
  PUBLIC convlane::draw convlane::files convlane::load convlane::results convlane::watch)
# Parsing flags and printing results take no time to run, but long to optimise.
set_source_files_properties(main.cc json.cc infer_video.cc
  PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_executable(convlane main.cc)
target_link_libraries(convlane PRIVATE convlane::command convlane::text CLI11::CLI11)
target_compile_definitions(convlane PRIVATE CONVLANE_VERSION="${PROJECT_VERSION}")
