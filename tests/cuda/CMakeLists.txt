if(CONVLANE_CUDA)
  convlane_test(cuda convlane::cuda convlane::picture convlane::tester)
endif()
