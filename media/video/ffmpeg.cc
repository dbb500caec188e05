#include "media/video/ffmpeg.h"

#include <dlfcn.h>

extern "C" {
#include <libavformat/version.h>
}

#include <array>
#include <atomic>
#include <string>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::ffmpeg {
namespace {

struct Library {
  const char* name;
  unsigned version;  // That of the headers. A later minor version has all their functions.
  std::atomic<void*> handle = nullptr;
};

constinit Library util{"avutil", LIBAVUTIL_VERSION_INT};
constinit Library codecs{"avcodec", LIBAVCODEC_VERSION_INT};
constinit Library scaling{"swscale", LIBSWSCALE_VERSION_INT};
constinit Library formats{"avformat", LIBAVFORMAT_VERSION_INT};

absl::Status Load(Library& library) {
  const std::string file =
      absl::StrCat("lib", library.name, ".so.", AV_VERSION_MAJOR(library.version));
  void* const handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread.
    return absl::FailedPreconditionError(
        absl::StrCat("video needs FFmpeg's libraries: ", dlerror()));
  }
  const auto version = reinterpret_cast<unsigned (*)()>(
      dlsym(handle, absl::StrCat(library.name, "_version").c_str()));
  if (version == nullptr || AV_VERSION_MINOR(version()) < AV_VERSION_MINOR(library.version)) {
    return absl::FailedPreconditionError(absl::StrCat("video needs ", file, ".",
                                                      AV_VERSION_MINOR(library.version),
                                                      " or newer, and found an older one"));
  }
  library.handle = handle;
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadCodecs() {
  static const absl::Status loaded = []() -> absl::Status {
    for (Library* library : {&util, &codecs, &scaling}) RETURN_IF_ERROR(Load(*library));
    FFMPEG(av_log_set_level)(AV_LOG_QUIET);
    return absl::OkStatus();
  }();
  return loaded;
}

absl::Status LoadFormats() {
  RETURN_IF_ERROR(LoadCodecs());
  static const absl::Status loaded = Load(formats);
  return loaded;
}

void* Find(const char* name) {
  void* found = nullptr;
  for (const Library* library : {&util, &codecs, &scaling, &formats}) {
    void* const handle = library->handle;
    if (found == nullptr && handle != nullptr) found = dlsym(handle, name);
  }
  CHECK(found != nullptr) << name << " was called before its library was loaded";
  return found;
}

std::string ErrorText(int result) {
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  FFMPEG(av_strerror)(result, text.data(), text.size());
  return text.data();
}

void Free::operator()(AVCodecContext* context) const { FFMPEG(avcodec_free_context)(&context); }
void Free::operator()(AVFrame* frame) const { FFMPEG(av_frame_free)(&frame); }
void Free::operator()(AVPacket* packet) const { FFMPEG(av_packet_free)(&packet); }
void Free::operator()(SwsContext* context) const { FFMPEG(sws_freeContext)(context); }

}  // namespace convlane::ffmpeg
