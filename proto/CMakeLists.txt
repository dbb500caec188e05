# NAME.proto gives convlane::NAME_proto, its messages ("proto/NAME.pb.h"). A file with a service
# also gives convlane::NAME_grpc, its stubs ("proto/NAME.grpc.pb.h").

function(generate_library name schema extension)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "PROTOC;LINK")
  cmake_path(GET schema STEM stem)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${stem}.${extension})
  add_custom_command(
    OUTPUT ${generated}.cc ${generated}.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} ${arg_PROTOC} ${schema}
    DEPENDS ${schema})
  add_library(convlane_${name} STATIC ${generated}.cc)
  add_library(convlane::${name} ALIAS convlane_${name})
  target_include_directories(convlane_${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>)
  target_link_libraries(convlane_${name} PUBLIC ${arg_LINK})
  # Generated code is large and not hot: frames bypass it.
  target_compile_options(convlane_${name} PRIVATE -O1 -w)
endfunction()

file(GLOB schemas CONFIGURE_DEPENDS *.proto)
foreach(schema IN LISTS schemas)
  cmake_path(GET schema STEM stem)
  generate_library(${stem}_proto ${schema} pb
    PROTOC --cpp_out=${PROJECT_BINARY_DIR}
    LINK protobuf::libprotobuf)
endforeach()

foreach(stem operations inference)
  generate_library(${stem}_grpc ${CMAKE_CURRENT_SOURCE_DIR}/${stem}.proto grpc.pb
    PROTOC --grpc_out=${PROJECT_BINARY_DIR}
           --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
    LINK convlane::${stem}_proto gRPC::grpc++)
endforeach()
