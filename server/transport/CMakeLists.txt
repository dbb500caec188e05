add_subdirectory(sockets)
add_subdirectory(access)
add_subdirectory(grpc)
add_subdirectory(http)
