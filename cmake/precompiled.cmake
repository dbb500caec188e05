# One precompiled header for every library, which shortens a first build. The
# default preset does without: clang-tidy cannot read it, and it would hide a missing #include.

# A source with other options, such as -O0, reads the headers as text.
set(CMAKE_PCH_WARN_INVALID OFF)
file(CONFIGURE OUTPUT precompiled.cc CONTENT "")
add_library(convlane_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
target_link_libraries(convlane_precompiled PRIVATE absl::statusor)
target_precompile_headers(convlane_precompiled
  PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_LIST_DIR}/precompiled.h>")
