if(NOT CONVLANE_CUDA)
  return()
endif()
find_package(CLI11 CONFIG REQUIRED)

convlane_library(bench
  PUBLIC convlane::engine convlane::tester PRIVATE convlane::cudnn convlane::onnx)

# GCC takes the unused room in an absl::InlinedVector for uninitialised data.
target_compile_options(convlane_bench PRIVATE -Wno-maybe-uninitialized)

add_executable(convlane-bench main.cc)
target_link_libraries(convlane-bench PRIVATE convlane::bench convlane::files CLI11::CLI11)
target_compile_options(convlane-bench PRIVATE -O0)  # Only flags are parsed here.

convlane_test(bench convlane::bench)
