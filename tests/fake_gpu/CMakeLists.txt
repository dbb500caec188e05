add_executable(fake-gpu-server start_backend.cc)
target_link_libraries(fake-gpu-server PRIVATE convlane_server_objects convlane::graph_support convlane::cpu)
target_compile_options(fake-gpu-server PRIVATE -O0)
