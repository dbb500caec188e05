find_package(JPEG REQUIRED)
find_package(ZLIB REQUIRED)

convlane_test(picture convlane::picture JPEG::JPEG ZLIB::ZLIB)
