// Calls FFmpeg's libraries, which are not linked, so that the programs start without them:
//
//   RETURN_IF_ERROR(ffmpeg::LoadCodecs());
//   const int result = FFMPEG(avcodec_send_packet)(context, packet);
#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libswscale/swscale.h>
}

#include <memory>
#include <string>

#include "absl/status/status.h"

namespace convlane::ffmpeg {

// Loads libavcodec, libavutil and libswscale, and silences their log, which would repeat a URL's
// password. Any thread may call it; only the first call does any work.
absl::Status LoadCodecs();

// The same, and libavformat too.
absl::Status LoadFormats();

// The address of a function in a library that has been loaded.
void* Find(const char* name);

// Describes a negative result of one of FFmpeg's functions.
std::string ErrorText(int result);

struct Free {
  void operator()(AVCodecContext* context) const;
  void operator()(AVFrame* frame) const;
  void operator()(AVPacket* packet) const;
  void operator()(SwsContext* context) const;
};
template <class T>
using Owned = std::unique_ptr<T, Free>;

}  // namespace convlane::ffmpeg

#define FFMPEG(name)                                            \
  ([] {                                                         \
    static void* const found = ::convlane::ffmpeg::Find(#name); \
    return reinterpret_cast<decltype(&::name)>(found);          \
  }())
