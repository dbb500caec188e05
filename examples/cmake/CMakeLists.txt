# An application of its own, built against an installed convlane: see docs/install.md.
cmake_minimum_required(VERSION 3.29)
project(convlane_example LANGUAGES C CXX)

find_package(convlane 0.1 REQUIRED COMPONENTS client kernels)

add_executable(remote remote.cc)
target_link_libraries(remote PRIVATE convlane::client)

add_executable(in-process in_process.cc)
target_link_libraries(in-process PRIVATE convlane::kernels)
