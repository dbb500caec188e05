convlane_library(operations PUBLIC convlane::engine convlane::schedule convlane::operations_proto)
