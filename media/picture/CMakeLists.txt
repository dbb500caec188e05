find_package(JPEG REQUIRED)
find_package(libdeflate CONFIG REQUIRED)
find_package(PNG REQUIRED)
find_package(TIFF 4.7 REQUIRED)
find_package(WebP CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

convlane_library(picture
  PUBLIC convlane::ops absl::function_ref
  PRIVATE JPEG::JPEG libdeflate::libdeflate_shared PNG::PNG TIFF::TIFF WebP::webp WebP::webpdemux
    ZLIB::ZLIB)
