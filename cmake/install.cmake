# `cmake --install`: the programs, and the libraries that find_package(convlane) offers.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/convlane)
set(header_folder ${CMAKE_INSTALL_INCLUDEDIR}/convlane)

install(TARGETS convlane convlane-server COMPONENT programs)
# Where it finds the font module.
set_target_properties(convlane PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")

# Everything that runs operations and ONNX networks inside the caller's process.
add_library(convlane_kernels INTERFACE)
target_link_libraries(convlane_kernels INTERFACE convlane::engine convlane::onnx)

# What the headers ask of an application. Our own targets have both from toolchain.cmake.
target_compile_features(convlane_ops INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
target_compile_definitions(convlane_ops
  INTERFACE $<INSTALL_INTERFACE:ABSL_DEFINE_UNQUALIFIED_STATUS_MACROS=1>)

# Each part has a file of its own, so that a client needs neither CUDA nor oneDNN.
function(install_part part)
  foreach(name IN LISTS ARGN)
    set_target_properties(convlane_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS convlane_${name} EXPORT convlane-${part}
      COMPONENT development INCLUDES DESTINATION ${header_folder})
  endforeach()
  install(EXPORT convlane-${part} NAMESPACE convlane::
    DESTINATION ${package_folder} COMPONENT development)
endfunction()

install_part(ops ops)
install_part(client client mask inference_proto operations_proto)
if(CONVLANE_CUDA)
  set(gpu_libraries cuda cudnn)
endif()
install_part(kernels kernels backend cpu engine graph host onnx text ${gpu_libraries})

foreach(folder client/library kernels/backend kernels/ops media/mask
    server/engine server/graph server/onnx)
  install(DIRECTORY ${folder}/ DESTINATION ${header_folder}/${folder} COMPONENT development
    FILES_MATCHING PATTERN *.h PATTERN operators EXCLUDE)
endforeach()
install(FILES kernels/cuda/backend.h kernels/cuda/target.h
  DESTINATION ${header_folder}/kernels/cuda COMPONENT development)
install(FILES ${PROJECT_BINARY_DIR}/proto/inference.pb.h ${PROJECT_BINARY_DIR}/proto/operations.pb.h
  DESTINATION ${header_folder}/proto COMPONENT development)

configure_package_config_file(cmake/convlane-config.cmake.in convlane-config.cmake
  INSTALL_DESTINATION ${package_folder} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(convlane-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/convlane-config.cmake ${PROJECT_BINARY_DIR}/convlane-config-version.cmake
  DESTINATION ${package_folder} COMPONENT development)
