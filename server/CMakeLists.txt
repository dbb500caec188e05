find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

add_executable(convlane-server flags.cc logging.cc main.cc)
target_link_libraries(convlane-server PRIVATE
  convlane::rpc absl::log absl::log_initialize CLI11::CLI11 nlohmann_json::nlohmann_json)
# Neither is hot, and their libraries are slow to optimise.
set_source_files_properties(flags.cc logging.cc PROPERTIES COMPILE_OPTIONS -O0)
