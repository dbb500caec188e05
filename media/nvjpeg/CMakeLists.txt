# nvJPEG is opened at run time, so only its header is needed here.
convlane_library(nvjpeg PUBLIC convlane::backend convlane::picture
                        PRIVATE convlane::cuda ${CMAKE_DL_LIBS})
