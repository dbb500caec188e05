find_package(ONNX CONFIG REQUIRED)

convlane_library(onnx PUBLIC convlane::graph PRIVATE convlane::text ONNX::onnx_proto protobuf::libprotobuf)
