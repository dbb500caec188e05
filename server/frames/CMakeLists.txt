convlane_library(frames
  PUBLIC convlane::device convlane::request convlane::settings PRIVATE convlane::picture absl::log)
if(CONVLANE_CUDA)
  target_link_libraries(convlane_frames PRIVATE convlane::nvjpeg)
  set_source_files_properties(decoders.cc PROPERTIES COMPILE_DEFINITIONS CONVLANE_CUDA)
endif()
