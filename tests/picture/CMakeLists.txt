find_package(JPEG REQUIRED)

convlane_test(picture convlane::picture JPEG::JPEG)
