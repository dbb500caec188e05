# cuDNN is opened at run time, so only its header is needed here.
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h REQUIRED)
convlane_library(cudnn PUBLIC convlane::backend PRIVATE convlane::cuda ${CMAKE_DL_LIBS})
target_include_directories(convlane_cudnn SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
