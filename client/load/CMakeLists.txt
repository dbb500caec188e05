find_package(hdr_histogram CONFIG REQUIRED)

convlane_library(load PUBLIC convlane::client
                 PRIVATE convlane::backend convlane::draw hdr_histogram::hdr_histogram)
