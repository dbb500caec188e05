add_subdirectory(calls)
add_subdirectory(interfaces)
add_subdirectory(kernels)
