convlane_library(ops PUBLIC absl::check absl::inlined_vector absl::status_macros absl::statusor
                            absl::strings)
