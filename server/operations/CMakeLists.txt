convlane_library(operations PUBLIC convlane::device convlane::operations_proto)
