// JPEG through libjpeg's own interface: TurboJPEG's cannot tell a harmless warning from lost data.
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <string_view>

// clang-format off: jerror.h needs jpeglib.h, which needs <cstdio>.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "kernels/ops/errors.h"
#include "media/picture/codec.h"
#include "media/picture/jpeg_check.h"

namespace convlane {
namespace {

// Encoders write about ten. Each costs a pass over the picture, however few bytes it has.
constexpr int kMaxScans = 100;
constexpr int kQuality = 95;

// Turns libjpeg's errors and warnings, and what JpegCheck finds, into a status.
class ErrorTrap : public jpeg_error_mgr {
 public:
  ErrorTrap() : jpeg_error_mgr{} {
    jpeg_std_error(this);
    error_exit = OnError;
    emit_message = OnMessage;
  }

  // An error jumps out of `calls`, which must therefore own nothing with a destructor.
  template <class Calls>
  absl::Status Run(const Calls& calls) {
    if (setjmp(jump_) == 0) calls();
    return status_;
  }

  // libjpeg calls this, among other times, before it reads each scan.
  static void OnProgress(j_common_ptr codec) {
    auto* trap = static_cast<ErrorTrap*>(codec->err);
    trap->status_ = trap->CheckNewScan(*reinterpret_cast<j_decompress_ptr>(codec));
    if (!trap->status_.ok()) std::longjmp(trap->jump_, 1);
  }

  // A progressive file may leave out its last scans, but then it has nothing in their place.
  bool lacks_scans() const {
    return is_checked_ && !check_.is_complete() && (!check_.has_every_component() || is_padded_);
  }

 private:
  absl::Status CheckNewScan(jpeg_decompress_struct& jpeg) {
    if (jpeg.input_scan_number == scans_) return absl::OkStatus();
    scans_ = jpeg.input_scan_number;
    if (scans_ > kMaxScans) return Invalid("the JPEG has more than ", kMaxScans, " scans");
    is_padded_ = false;
    is_checked_ = JpegCheck::Covers(jpeg);
    return is_checked_ ? check_.CheckScan(jpeg) : absl::OkStatus();
  }

  bool IsHarmless() const {
    switch (msg_code) {
      case JWRN_JPEG_EOF:
        return check_.is_complete();
      case JWRN_EXTRANEOUS_DATA:
        return scans_ == 0 || is_checked_ || msg_parm.i[0] <= JpegCheck::kMaxPaddingBytes;
      // Some phones and editors fill in these headers wrongly.
      case JWRN_NOT_SEQUENTIAL:
      case JWRN_JFIF_MAJOR:
      case JWRN_ADOBE_XFORM:
        return true;
      default:
        return false;
    }
  }

  static void OnError(j_common_ptr codec) {
    auto* trap = static_cast<ErrorTrap*>(codec->err);
    std::array<char, JMSG_LENGTH_MAX> text{};
    trap->format_message(codec, text.data());
    trap->status_ = trap->msg_code == JWRN_JPEG_EOF
                        ? PictureCutShort(PictureFormat::kJpeg)
                        : Invalid("the JPEG cannot be handled: ", text.data());
    std::longjmp(trap->jump_, 1);
  }

  static void OnMessage(j_common_ptr codec, int level) {
    if (level >= 0) return;  // A trace.
    auto* trap = static_cast<ErrorTrap*>(codec->err);
    trap->is_padded_ |= trap->msg_code == JWRN_EXTRANEOUS_DATA;
    if (!trap->IsHarmless()) OnError(codec);
  }

  std::jmp_buf jump_{};
  absl::Status status_;
  JpegCheck check_;
  int scans_ = 0;
  bool is_checked_ = false;
  bool is_padded_ = false;  // The latest scan.
};

void OpenFile(jpeg_decompress_struct& jpeg, std::span<const std::byte> file) {
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&jpeg, TRUE);
}

int Orientation(const jpeg_decompress_struct& jpeg) {
  constexpr std::string_view kExif("Exif\0\0", 6);
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(kExif)) {
      return ExifOrientation(std::as_bytes(std::span(data)).subspan(kExif.size()));
    }
  }
  return 1;
}

// JPEG files hold the inks inverted, as Photoshop writes them.
void CmykToRgb(std::span<const JSAMPLE> cmyk, JSAMPLE* rgb) {
  for (size_t i = 0; i < cmyk.size(); i += 4) {
    for (int ink = 0; ink < 3; ++ink) *rgb++ = (cmyk[i + ink] * cmyk[i + 3] + 127) / 255;
  }
}

absl::StatusOr<PictureInfo> ReadHeader(std::span<const std::byte> file) {
  ErrorTrap trap;
  jpeg_decompress_struct jpeg{.err = &trap};
  const absl::Cleanup destroy = [&] { jpeg_destroy_decompress(&jpeg); };
  RETURN_IF_ERROR(trap.Run([&] { OpenFile(jpeg, file); }));
  // libjpeg then keeps every 16-bit coefficient until the last scan, and JpegCheck a bit for each.
  const int64_t samples = int64_t{jpeg.image_height} * jpeg.image_width * jpeg.num_components;
  const int64_t kept = jpeg_has_multiple_scans(&jpeg) != FALSE ? 2 * samples + samples / 8 : 0;
  return PictureInfo{.format = PictureFormat::kJpeg,
                     .height = static_cast<int>(jpeg.image_height),
                     .width = static_cast<int>(jpeg.image_width),
                     .channels = jpeg.num_components == 1 ? 1 : 3,
                     .orientation = Orientation(jpeg),
                     .working_bytes = kept + std::ssize(file)};
}

absl::Status Decode(std::span<const std::byte> file, const PictureInfo& info, std::byte* pixels) {
  ErrorTrap trap;
  jpeg_progress_mgr progress{.progress_monitor = ErrorTrap::OnProgress};
  jpeg_decompress_struct jpeg{.err = &trap};
  const absl::Cleanup destroy = [&] { jpeg_destroy_decompress(&jpeg); };
  std::vector<JSAMPLE> inks;
  RETURN_IF_ERROR(trap.Run([&] {
    OpenFile(jpeg, file);
    jpeg.progress = &progress;
    if (jpeg.out_color_space == JCS_CMYK) {
      inks.resize(size_t{4} * info.width);
    } else {
      jpeg.out_color_space = info.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    }
    jpeg_start_decompress(&jpeg);
    while (jpeg.output_scanline < jpeg.output_height) {
      auto* row = reinterpret_cast<JSAMPROW>(pixels + jpeg.output_scanline * RowBytes(info));
      JSAMPROW target = inks.empty() ? row : inks.data();
      jpeg_read_scanlines(&jpeg, &target, 1);
      CmykToRgb(inks, row);
    }
    jpeg_finish_decompress(&jpeg);
  }));
  return trap.lacks_scans() ? PictureCutShort(PictureFormat::kJpeg) : absl::OkStatus();
}

absl::StatusOr<std::vector<std::byte>> Encode(const PictureInfo& info, const std::byte* pixels) {
  ErrorTrap trap;
  jpeg_compress_struct jpeg{.err = &trap};
  unsigned char* file = nullptr;
  unsigned long size = 0;
  const absl::Cleanup destroy = [&] {
    jpeg_destroy_compress(&jpeg);
    std::free(file);
  };
  RETURN_IF_ERROR(trap.Run([&] {
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &file, &size);
    jpeg.image_height = info.height;
    jpeg.image_width = info.width;
    jpeg.input_components = info.channels;
    jpeg.in_color_space = info.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, kQuality, TRUE);
    jpeg_start_compress(&jpeg, TRUE);
    while (jpeg.next_scanline < jpeg.image_height) {
      auto* row = reinterpret_cast<JSAMPROW>(const_cast<std::byte*>(pixels) +
                                             jpeg.next_scanline * RowBytes(info));
      jpeg_write_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_compress(&jpeg);
  }));
  const std::span bytes = std::as_bytes(std::span(file, size));
  return std::vector(bytes.begin(), bytes.end());
}

}  // namespace

const Codec kJpegCodec = {ReadHeader, Decode, Encode};

}  // namespace convlane
