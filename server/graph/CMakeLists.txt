convlane_library(graph PUBLIC convlane::ops absl::flat_hash_map absl::function_ref
                       PRIVATE convlane::host convlane::text)
