# Each folder is one target, built from the sources in it.

# convlane_library(NAME [PUBLIC libs...] [PRIVATE libs...]) makes convlane::NAME from this folder
# and the folders below it. A main.cc and any *_test.cc are left for programs.
function(convlane_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.cu)
  list(FILTER sources EXCLUDE REGEX "(/main|_test)\\.cc$")
  add_library(convlane_${name} STATIC ${sources})
  add_library(convlane::${name} ALIAS convlane_${name})
  target_include_directories(convlane_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(convlane_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(CONVLANE_PRECOMPILE)
    target_precompile_headers(convlane_${name} REUSE_FROM convlane_precompiled)
  endif()
endfunction()

# convlane_test(NAME libs...) makes the program NAME-test from this folder's *_test.cc.
function(convlane_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
  add_executable(${name}-test ${sources})
  target_link_libraries(${name}-test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  # Test bodies are not hot, and optimising them triples their compile time.
  target_compile_options(${name}-test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  add_test(NAME ${name} COMMAND ${name}-test)
endfunction()
