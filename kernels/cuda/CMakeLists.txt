convlane_library(cuda PUBLIC convlane::backend CUDA::cudart_static)
