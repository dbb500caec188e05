find_package(CLI11 CONFIG REQUIRED)

convlane_library(bench PUBLIC convlane::engine convlane::tester PRIVATE convlane::onnx convlane::device)
if(CONVLANE_CUDA)
  target_link_libraries(convlane_bench PRIVATE convlane::cudnn)
  set_source_files_properties(fit.cc operations.cc PROPERTIES COMPILE_DEFINITIONS CONVLANE_CUDA)
endif()

# GCC takes the unused room in an absl::InlinedVector for uninitialised data.
target_compile_options(convlane_bench PRIVATE -Wno-maybe-uninitialized)

# These only list cases, and optimising them triples their compile time.
set_source_files_properties(survey.cc extremes.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(convlane-bench main.cc)
target_link_libraries(convlane-bench PRIVATE convlane::bench convlane::files CLI11::CLI11)
target_compile_options(convlane-bench PRIVATE -O0)  # Only flags are parsed here.
