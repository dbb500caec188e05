find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

# The tests link these objects a second time, with a pretend GPU.
add_library(convlane_server_objects OBJECT flags.cc line_writer.cc logging.cc main.cc supervisor.cc)
target_link_libraries(convlane_server_objects PUBLIC
  convlane::grpc convlane::http absl::log absl::log_initialize CLI11::CLI11 nlohmann_json::nlohmann_json)
add_executable(convlane-server)
target_link_libraries(convlane-server PRIVATE convlane_server_objects)
# Neither is hot, and their libraries are slow to optimise.
set_source_files_properties(flags.cc logging.cc PROPERTIES COMPILE_OPTIONS -O0)
