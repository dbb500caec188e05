find_package(ONNX CONFIG REQUIRED)

convlane_test(models convlane::repository convlane::picture ONNX::onnx)
target_sources(models-test PRIVATE fixture.cc toy_models.cc)
