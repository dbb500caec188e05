add_executable(empty-server empty_server.cc)
target_link_libraries(empty-server PRIVATE convlane::sockets convlane::operations_proto gRPC::grpc++)
target_compile_options(empty-server PRIVATE -O1)
target_include_directories(empty-server PRIVATE ${PROJECT_SOURCE_DIR})
