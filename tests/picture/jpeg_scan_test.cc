#include "kernels/picture/jpeg_scan.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "kernels/picture/picture.h"

namespace convlane {
namespace {

using Bytes = std::vector<std::byte>;
using Tweak = std::function<void(jpeg_compress_struct&)>;

// Flat on the left and noise on the right, for both the shortest and the longest codes.
Bytes Jpeg(int width, int height, int quality, const Tweak& tweak = {}) {
  jpeg_error_mgr errors;
  jpeg_compress_struct jpeg{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&jpeg);
  unsigned char* file = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &file, &size);
  jpeg.image_width = width;
  jpeg.image_height = height;
  jpeg.input_components = 3;
  jpeg.in_color_space = JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, quality, TRUE);
  if (tweak) tweak(jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  std::mt19937 random(1);
  std::vector<JSAMPLE> row(3 * width);
  for (int y = 0; y < height; ++y) {
    for (size_t i = 0; i < row.size(); ++i) row[i] = random() % (1 + 255 * i / row.size());
    JSAMPROW start = row.data();
    jpeg_write_scanlines(&jpeg, &start, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  Bytes bytes(reinterpret_cast<std::byte*>(file), reinterpret_cast<std::byte*>(file) + size);
  std::free(file);
  return bytes;
}

Tweak Sampling(int across, int down) {
  return [=](jpeg_compress_struct& jpeg) {
    jpeg.comp_info[0].h_samp_factor = across;
    jpeg.comp_info[0].v_samp_factor = down;
  };
}
void Restarts(jpeg_compress_struct& jpeg) { jpeg.restart_interval = 2; }
void OwnCodes(jpeg_compress_struct& jpeg) { jpeg.optimize_coding = TRUE; }

TEST(JpegScan, VouchesForBaselineFiles) {
  for (const Tweak& tweak :
       {Tweak(), Sampling(1, 1), Sampling(2, 1), Tweak(Restarts), Tweak(OwnCodes)}) {
    for (const int quality : {5, 75, 100}) {
      for (const int width : {1, 64, 131}) {
        Bytes file = Jpeg(width, 50, quality, tweak);
        const size_t size = file.size();
        file.resize(size + 9);  // As webcams pad their frames.
        EXPECT_EQ(IntactBaselineJpeg(file).value_or(file).size(), size) << quality << " " << width;
      }
    }
  }
}

TEST(JpegScan, LeavesOtherKindsAlone) {
  for (const Tweak& tweak :
       std::vector<Tweak>{Sampling(4, 1), [](auto& jpeg) { jpeg_simple_progression(&jpeg); },
                          [](auto& jpeg) { jpeg_set_colorspace(&jpeg, JCS_RGB); },
                          [](auto& jpeg) { jpeg_set_colorspace(&jpeg, JCS_GRAYSCALE); }}) {
    EXPECT_FALSE(IntactBaselineJpeg(Jpeg(40, 40, 75, tweak)));
  }
}

TEST(JpegScan, NoticesACutAtAnyByte) {
  for (const Tweak& tweak : {Tweak(), Tweak(Restarts)}) {
    const Bytes file = Jpeg(70, 20, 60, tweak);
    for (size_t size = 0; size < file.size() - 2; ++size) {
      Bytes cut(file.begin(), file.begin() + size);
      ASSERT_FALSE(IntactBaselineJpeg(cut)) << size;
      cut.insert(cut.end(), file.end() - 2, file.end());
      ASSERT_FALSE(IntactBaselineJpeg(cut)) << size;
    }
  }
}

TEST(JpegScan, VouchesForNoDamageThatLibjpegNotices) {
  const Bytes file = Jpeg(70, 20, 60, OwnCodes);
  std::mt19937 random(2);
  int vouched = 0;
  for (int i = 0; i < 3000; ++i) {
    Bytes damaged = file;
    const auto at = damaged.begin() + random() % (damaged.size() - 20);
    if (i % 2 == 0) {
      *at ^= std::byte(1 << random() % 8);
    } else {
      damaged.erase(at, at + 1 + random() % 16);
    }
    if (!ReadPictureInfo(damaged).ok() || !IntactBaselineJpeg(damaged)) continue;
    ++vouched;
    ASSERT_EQ(DecodePicture(damaged).status(), absl::OkStatus()) << i;
  }
  EXPECT_GT(vouched, 100);  // A value's own bits can change unnoticed.
}

}  // namespace
}  // namespace convlane
