# Language standards, warnings and target processors.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Otherwise the flag appears only when CMake runs again, and everything is rebuilt.
set(THREADS_PREFER_PTHREAD_FLAG ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# Lets bin/ and lib/ move to another machine together.
set(CMAKE_BUILD_RPATH "$ORIGIN/../lib")

# x86-64-v3 brings AVX2 and the half-precision conversions. With BMI2, Abseil 20260526 includes
# a header that GCC refuses.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-march=x86-64-v3;-mno-bmi2;-Wall;-Wextra;-Werror>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers;-Wno-sign-compare>")
add_compile_definitions(ABSL_DEFINE_UNQUALIFIED_STATUS_MACROS=1)

if(CONVLANE_CUDA)
  # The compute_75 PTX serves every GPU that has no machine code here.
  set(CMAKE_CUDA_ARCHITECTURES "75;90a-real" CACHE STRING "GPUs to compile for")
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  option(CONVLANE_LOCAL_GPUS "Compile for this machine's GPUs as well" ON)
  enable_language(CUDA)
  if(CONVLANE_LOCAL_GPUS)
    include(${CMAKE_CURRENT_LIST_DIR}/local_gpus.cmake)
  endif()
  find_package(CUDAToolkit REQUIRED)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Werror=all-warnings>")
endif()
