convlane_library(backend PUBLIC convlane::ops absl::any_invocable absl::function_ref)
