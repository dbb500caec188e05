convlane_library(engine PUBLIC convlane::backend convlane::graph absl::function_ref
                        PRIVATE convlane::cpu absl::hash absl::str_format)
if(CONVLANE_CUDA)
  target_link_libraries(convlane_engine PRIVATE convlane::cuda convlane::cudnn)
  set_source_files_properties(start_backend.cc PROPERTIES COMPILE_DEFINITIONS CONVLANE_CUDA)
endif()
