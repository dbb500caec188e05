# One precompiled header for every library, which shortens a first build. The
# default preset does without: clang-tidy cannot read it, and it would hide a missing #include.

# A source with other options, such as -O0, reads the headers as text.
set(CMAKE_PCH_WARN_INVALID OFF)
file(CONFIGURE OUTPUT precompiled.cc CONTENT "")
add_library(convlane_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
target_link_libraries(convlane_precompiled PRIVATE absl::statusor)
foreach(header
    algorithm chrono cmath filesystem functional map memory mutex numeric optional span string
    thread variant vector absl/container/inlined_vector.h absl/log/check.h
    absl/status/status_macros.h absl/status/statusor.h absl/strings/str_cat.h)
  target_precompile_headers(convlane_precompiled PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
endforeach()
