convlane_library(cuda PUBLIC convlane::backend CUDA::cudart_static PRIVATE absl::log)

# Exact division branches on every value, which stalls an epilogue; this one is within 2 ulp.
file(GLOB_RECURSE conv_kernels CONFIGURE_DEPENDS conv/*.cu)
set_property(SOURCE ${conv_kernels} APPEND PROPERTY COMPILE_OPTIONS --prec-div=false)
