convlane_library(cuda PUBLIC convlane::backend CUDA::cudart_static PRIVATE absl::log)

# ccache preprocesses for one architecture only, so it would miss an edit to code that is for sm_90a
# alone. In this mode it goes by the files that nvcc read.
if(CMAKE_CUDA_COMPILER_LAUNCHER STREQUAL ccache)
  set_property(TARGET convlane_cuda APPEND PROPERTY CUDA_COMPILER_LAUNCHER depend_mode=true namespace=cuda)
endif()

# Exact division branches on every value, which stalls an epilogue; this one is within 2 ulp.
file(GLOB_RECURSE conv_kernels CONFIGURE_DEPENDS conv/*.cu)
set_property(SOURCE ${conv_kernels} APPEND PROPERTY COMPILE_OPTIONS --prec-div=false)
