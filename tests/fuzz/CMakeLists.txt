# NAME_fuzzer.cc gives the program fuzz-NAME, which `./dev fuzz` builds and runs.
find_package(ONNX CONFIG REQUIRED)

add_library(fuzz_mutator OBJECT EXCLUDE_FROM_ALL mutator.cc)
target_link_libraries(fuzz_mutator PUBLIC convlane::ops protobuf::libprotobuf)

function(convlane_fuzzer name)
  # Other presets never build it, but give clang-tidy its flags.
  add_executable(fuzz-${name} EXCLUDE_FROM_ALL ${name}_fuzzer.cc)
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endfunction()

convlane_fuzzer(http convlane::http)
convlane_fuzzer(npy convlane::files)
convlane_fuzzer(onnx fuzz_mutator convlane::onnx convlane::graph_support ONNX::onnx_proto)
convlane_fuzzer(picture convlane::picture)
convlane_fuzzer(request fuzz_mutator convlane::grpc convlane::inference_proto)
convlane_fuzzer(settings fuzz_mutator convlane::repository convlane::settings_proto)
convlane_fuzzer(video convlane::video)
