# FFmpeg's libraries are opened at run time, so only their headers are needed here.
find_path(FFMPEG_INCLUDE_DIR libavcodec/avcodec.h REQUIRED)

convlane_library(video
  PUBLIC convlane::ops absl::cord
  PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(convlane_video SYSTEM PUBLIC ${FFMPEG_INCLUDE_DIR})
