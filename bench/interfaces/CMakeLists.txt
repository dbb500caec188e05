add_executable(client-timer client_timer.cc)
target_link_libraries(client-timer PRIVATE convlane::client convlane::files)
target_compile_options(client-timer PRIVATE -O0)
