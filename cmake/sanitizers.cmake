# The asan and tsan presets. They use clang, for libFuzzer, with the libraries that GCC built.

add_link_options(-fsanitize=${CONVLANE_SANITIZE})
add_compile_options(-fsanitize=${CONVLANE_SANITIZE} -fno-sanitize-recover=all
  -gline-tables-only -fno-omit-frame-pointer
  "SHELL:-include ${CMAKE_CURRENT_LIST_DIR}/unsanitized_libraries.h"
  -fclang-abi-compat=17  # Later versions name Abseil's templates unlike GCC.
  "SHELL:-Xclang -fno-validate-pch"  # One precompiled header then serves -O0 and -O1.
  -w)  # Warnings are for GCC and clang-tidy to give.
add_compile_definitions(_GLIBCXX_ASSERTIONS)
if(CONVLANE_SANITIZE STREQUAL thread)
  add_compile_definitions(CONVLANE_TSAN)
endif()
# An optimised build takes longer than the tests do. Abseil's library needs the NDEBUG.
set(CMAKE_CXX_FLAGS_RELEASE "-O0 -DNDEBUG")

# oneDNN brings GCC's OpenMP, for which clang writes no code: our own loops run on one thread.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=include/omp.h OUTPUT_VARIABLE omp_h)
cmake_path(GET omp_h PARENT_PATH gcc_headers)
set(OpenMP_CXX_FLAGS "-fopenmp=libgomp -idirafter${gcc_headers}")
set(OpenMP_CXX_LIB_NAMES gomp)
find_library(OpenMP_gomp_LIBRARY gomp REQUIRED)

# Called once the targets exist.
function(prepare_for_fuzzing)
  foreach(name cpu host)
    target_compile_options(convlane_${name} PRIVATE -O1)
  endforeach()
  foreach(name files graph onnx operations ops picture)
    target_compile_options(convlane_${name} PRIVATE -O1 -fsanitize=fuzzer-no-link)
  endforeach()
  foreach(name answers core frames grpc http models repository request settings)
    target_compile_options(convlane_${name} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
endfunction()
if(CONVLANE_SANITIZE MATCHES address)
  cmake_language(DEFER CALL prepare_for_fuzzing)
endif()
