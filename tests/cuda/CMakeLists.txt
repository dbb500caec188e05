if(CONVLANE_CUDA)
  convlane_test(cuda convlane::cuda convlane::nvjpeg convlane::tester)
endif()
