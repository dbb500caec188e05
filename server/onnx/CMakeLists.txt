find_package(ONNX CONFIG REQUIRED)

convlane_library(onnx PUBLIC convlane::graph PRIVATE ONNX::onnx_proto protobuf::libprotobuf)
