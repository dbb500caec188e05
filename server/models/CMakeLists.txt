convlane_library(models
  PUBLIC convlane::engine convlane::schedule absl::cord
  PRIVATE convlane::graph convlane::onnx convlane::picture convlane::settings_proto absl::log)
if(CONVLANE_CUDA)
  target_link_libraries(convlane_models PRIVATE convlane::cuda)
  set_source_files_properties(gpu_jpeg.cc PROPERTIES COMPILE_DEFINITIONS CONVLANE_CUDA)
endif()
