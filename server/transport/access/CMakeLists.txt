find_package(OpenSSL REQUIRED)

convlane_library(access PUBLIC convlane::sockets PRIVATE convlane::text absl::log OpenSSL::Crypto)
