find_package(dnnl CONFIG REQUIRED)

convlane_library(cpu PUBLIC convlane::backend PRIVATE convlane::host DNNL::dnnl)
target_compile_options(convlane_cpu PRIVATE ${CONVLANE_LOOP_OPTIONS})
