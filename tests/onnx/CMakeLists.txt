# The tests in this folder are in Python, and drive this program.
add_executable(onnx-cases main.cc)
target_link_libraries(onnx-cases PRIVATE convlane::onnx convlane::engine absl::flags_parse)
