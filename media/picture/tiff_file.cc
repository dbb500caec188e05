#include "media/picture/tiff_file.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>

#include "kernels/ops/errors.h"

namespace convlane {

TiffFile::TiffFile(std::span<const std::byte> file, int64_t working_bytes) : file_(file) {
  // Any number of tags could point to the same large array.
  constexpr int64_t kTagBytes = 16 << 20;
  TIFFOpenOptions* options = TIFFOpenOptionsAlloc();
  TIFFOpenOptionsSetMaxCumulatedMemAlloc(options, kTagBytes + std::ssize(file) + working_bytes);
  TIFFOpenOptionsSetErrorHandlerExtR(options, OnError, this);
  TIFFOpenOptionsSetWarningHandlerExtR(options, OnWarning, this);
  tiff_ = TIFFClientOpenExt(
      "file", "r", this, Read, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; }, Seek,
      [](thandle_t) { return 0; }, Size, Map, [](thandle_t, void*, toff_t) {}, options);
  TIFFOpenOptionsFree(options);
  if (tiff_ != nullptr) error_.clear();  // It was about a tag that libtiff can do without.
}

TiffFile::~TiffFile() {
  if (tiff_ != nullptr) TIFFClose(tiff_);
}

absl::Status TiffFile::Failure() const {
  return Invalid("the TIFF is cut short or damaged", has_failed() ? ": " : "", error_);
}

tmsize_t TiffFile::Read(thandle_t self, void* target, tmsize_t size) {
  auto& file = *static_cast<TiffFile*>(self);
  const auto rest = file.file_.subspan(std::min<toff_t>(file.position_, file.file_.size()));
  size = std::min(size, std::ssize(rest));
  std::copy_n(rest.data(), size, static_cast<std::byte*>(target));
  file.position_ += size;
  return size;
}

toff_t TiffFile::Seek(thandle_t self, toff_t offset, int whence) {
  toff_t& position = static_cast<TiffFile*>(self)->position_;
  position = offset + (whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position : Size(self));
  return position;
}

toff_t TiffFile::Size(thandle_t self) { return static_cast<TiffFile*>(self)->file_.size(); }

// libtiff only reads what is mapped.
int TiffFile::Map(thandle_t self, void** start, toff_t* size) {
  *start = const_cast<std::byte*>(static_cast<TiffFile*>(self)->file_.data());
  *size = Size(self);
  return 1;
}

int TiffFile::OnError(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format,
                      va_list values) {
  std::array<char, 256> text{};
  std::vsnprintf(text.data(), text.size(), format, values);
  std::string& error = static_cast<TiffFile*>(self)->error_;
  if (error.empty()) error = text.data();
  return 1;  // Handled, so libtiff prints nothing.
}

// Some decoders only warn when they make up pixels.
int TiffFile::OnWarning(TIFF* tiff, void* self, const char* module, const char* format,
                        va_list values) {
  const std::string_view source = module == nullptr ? "" : module;
  const bool lost_data = source == "JPEGLib" || source == "PackBitsDecode" ||
                         source.starts_with("Fax") ||
                         std::string_view(format).starts_with("Improper JPEG strip");
  return lost_data ? OnError(tiff, self, module, format, values) : 1;
}

}  // namespace convlane
