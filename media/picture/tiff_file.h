// A TIFF in memory, opened with libtiff.
#pragma once

#include <tiffio.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"

namespace convlane {

class TiffFile {
 public:
  // Reads the first page's tags. libtiff may allocate `working_bytes` beyond what those can need.
  TiffFile(std::span<const std::byte> file, int64_t working_bytes);
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;
  ~TiffFile();

  TIFF* get() const { return tiff_; }  // Null if it could not be opened.

  // Whether libtiff has reported an error, or warned of lost data, since the file was opened.
  bool has_failed() const { return !error_.empty(); }
  absl::Status Failure() const;

  // Its default, or zero, if the file lacks it. `T` is the type that libtiff gives for the tag.
  template <class T>
  T Tag(uint32_t tag) const {
    T value{};
    TIFFGetFieldDefaulted(tiff_, tag, &value);
    return value;
  }

 private:
  static tmsize_t Read(thandle_t self, void* target, tmsize_t size);
  static toff_t Seek(thandle_t self, toff_t offset, int whence);
  static toff_t Size(thandle_t self);
  static int Map(thandle_t self, void** start, toff_t* size);
  static int OnError(TIFF* tiff, void* self, const char* module, const char* format,
                     va_list values);
  static int OnWarning(TIFF* tiff, void* self, const char* module, const char* format,
                       va_list values);

  std::span<const std::byte> file_;
  toff_t position_ = 0;
  std::string error_;  // The first.
  TIFF* tiff_ = nullptr;
};

}  // namespace convlane
