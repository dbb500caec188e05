find_package(Poco CONFIG REQUIRED COMPONENTS Net)
find_package(simdjson CONFIG REQUIRED)

# The page's files become string literals.
foreach(name page.html page.css page.js answers.js drawing.js)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/page/${name})
  file(READ ${source} ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
endforeach()
configure_file(page/files.cc.in ${CMAKE_CURRENT_BINARY_DIR}/page_files.cc @ONLY)

convlane_library(http
  PUBLIC convlane::access convlane::core convlane::shared_memory
  PRIVATE convlane::results absl::log Poco::Net simdjson::simdjson)
target_sources(convlane_http PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_files.cc)
target_include_directories(convlane_http SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
