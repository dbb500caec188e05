find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

convlane_library(picture PUBLIC convlane::ops PRIVATE JPEG::JPEG PNG::PNG)
