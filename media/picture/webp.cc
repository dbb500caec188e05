// WebP through libwebp.
#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/strip.h"
#include "media/picture/codec.h"

namespace convlane {
namespace {

constexpr PictureFormat kFormat = PictureFormat::kWebp;

// A file's chunks, and its first or only frame.
struct Container {
  std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks;
  WebPIterator frame{};
  bool is_whole = false;

  static absl::StatusOr<Container> Of(std::span<const std::byte> file) {
    const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    Container container{{WebPDemuxPartial(&data, &state), WebPDemuxDelete}};
    if (state == WEBP_DEMUX_PARSE_ERROR) return DamagedPicture(kFormat, "its chunks are not valid");
    if (WebPDemuxGetFrame(container.chunks.get(), 1, &container.frame) == 0 ||
        container.frame.complete == 0) {
      return PictureCutShort(kFormat);
    }
    container.is_whole = state == WEBP_DEMUX_DONE;
    return container;
  }

  int Get(WebPFormatFeature feature) const {
    return static_cast<int>(WebPDemuxGetI(chunks.get(), feature));
  }
};

absl::StatusOr<int> Orientation(const Container& container) {
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(container.chunks.get(), "EXIF", 1, &exif) == 0) {
    const bool was_lost =
        !container.is_whole && (container.Get(WEBP_FF_FORMAT_FLAGS) & EXIF_FLAG) != 0;
    if (was_lost) return PictureCutShort(kFormat);
    return 1;
  }
  // Some writers keep the prefix that it has in a JPEG.
  const std::string_view tiff =
      absl::StripPrefix({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size},
                        std::string_view("Exif\0\0", 6));
  return ExifOrientation(std::as_bytes(std::span(tiff)));
}

absl::StatusOr<PictureInfo> ReadHeader(std::span<const std::byte> file) {
  ASSIGN_OR_RETURN(const Container container, Container::Of(file));
  PictureInfo info{.format = kFormat,
                   .height = container.Get(WEBP_FF_CANVAS_HEIGHT),
                   .width = container.Get(WEBP_FF_CANVAS_WIDTH)};
  ASSIGN_OR_RETURN(info.orientation, Orientation(container));
  // Lossless data is held as ARGB, beside its transforms or a plane of alpha.
  info.working_bytes = 6 * info.pixels();
  return info;
}

absl::Status Decode(std::span<const std::byte> file, const PictureInfo& info, std::byte* pixels) {
  ASSIGN_OR_RETURN(const Container container, Container::Of(file));
  // An animation's frame may cover only a part of the canvas. The demuxer has checked its place.
  const WebPIterator& frame = container.frame;
  const size_t bytes = RowBytes(info) * info.height;
  if (frame.width != info.width || frame.height != info.height) {
    std::fill_n(pixels, bytes, std::byte{0});
  }
  const size_t first = frame.y_offset * RowBytes(info) + frame.x_offset * PixelBytes(info);
  if (WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size,
                        reinterpret_cast<uint8_t*>(pixels + first), bytes - first,
                        static_cast<int>(RowBytes(info))) == nullptr) {
    return DamagedPicture(kFormat, "its data cannot be decoded");
  }
  return absl::OkStatus();
}

}  // namespace

const Codec kWebpCodec = {ReadHeader, Decode, nullptr};

}  // namespace convlane
