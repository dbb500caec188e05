# Adds code for this machine's GPUs to CMAKE_CUDA_ARCHITECTURES. Without it they would run an older
# GPU's PTX, at up to half the speed.

block(PROPAGATE CMAKE_CUDA_ARCHITECTURES)
  # Not CMake's "native", which needs a driver as new as the toolkit and knows nothing of sm_90a.
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE listing ERROR_QUIET)
  string(REGEX MATCHALL "[^\n]+" present "${listing}")
  list(FILTER present INCLUDE REGEX "^[0-9]+\\.[0-9]$")
  list(TRANSFORM present REPLACE "\\." "")

  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code
    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" known "${listing}")
  list(SORT known COMPARE NATURAL)
  list(GET known -1 newest)

  foreach(capability IN LISTS present)
    if(capability EQUAL 90)
      list(APPEND CMAKE_CUDA_ARCHITECTURES 90a-real)
    elseif(capability GREATER newest)
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${newest}-virtual)
    elseif(capability IN_LIST known AND NOT capability IN_LIST CMAKE_CUDA_ARCHITECTURES)
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${capability}-real)
    endif()
  endforeach()
  list(REMOVE_DUPLICATES CMAKE_CUDA_ARCHITECTURES)
endblock()
message(STATUS "CUDA architectures: ${CMAKE_CUDA_ARCHITECTURES}")
