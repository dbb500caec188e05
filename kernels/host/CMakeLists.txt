find_package(OpenMP REQUIRED COMPONENTS CXX GLOBAL)

convlane_library(host PUBLIC convlane::ops absl::function_ref OpenMP::OpenMP_CXX
                 PRIVATE convlane::backend absl::cleanup)
# Nothing reads errno or the floating-point flags, and keeping them stops loops from vectorising.
# Tiles are moved as integers of their width, whatever their type.
set(CONVLANE_LOOP_OPTIONS -fno-math-errno -fno-trapping-math -fno-strict-aliasing CACHE INTERNAL "")
target_compile_options(convlane_host PRIVATE ${CONVLANE_LOOP_OPTIONS})
