#include "media/picture/jpeg_scan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <string>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "media/picture/picture.h"

namespace convlane {
namespace {

using Bytes = std::vector<std::byte>;
using Tweak = std::function<void(jpeg_compress_struct&)>;

// Flat on the left and noise on the right, for both the shortest and the longest codes.
Bytes Jpeg(int width, int height, int quality, const Tweak& tweak = {}, int flat_rows = 0) {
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
  jpeg_start_compress(&jpeg, /*write_all_tables=*/FALSE);  // All that no tweak marked as sent.
  std::mt19937 random(1);
  std::vector<JSAMPLE> row(3 * width);
  for (int y = 0; y < height; ++y) {
    for (size_t i = 0; i < row.size() && y >= flat_rows; ++i) {
      row[i] = random() % (1 + 255 * i / row.size());
    }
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

struct Symbols {
  std::vector<uint8_t> dc = {0, 11};
  std::vector<uint8_t> ac = {0x00, 0xF0, 0xE1};  // End of block, 16 zeros, 14 zeros and a value.
  uint8_t cr_tables = 0x11;
};

// A 4:4:4 file of `units` in a row. Each code is 8 bits: its symbol's index. `bits` holds the first
// blocks, of which there are `blocks`, and the others are empty.
Bytes HandMade(const Symbols& symbols, std::string bits = "", int blocks = 0, int units = 2) {
  std::vector<uint8_t> file = {0xFF, 0xD8};
  const auto add = [&](uint8_t marker, const std::vector<uint8_t>& body) {
    file.insert(file.end(), {0xFF, marker, 0, static_cast<uint8_t>(body.size() + 2)});
    file.insert(file.end(), body.begin(), body.end());
  };
  std::vector<uint8_t> steps(65, 1);
  steps[0] = 0;
  add(0xDB, steps);
  add(0xC0, {8, 0, 8, static_cast<uint8_t>(units / 32), static_cast<uint8_t>(8 * units), 3, 1, 0x11,
             0, 2, 0x11, 0, 3, 0x11, 0});
  for (const uint8_t id : {0x00, 0x01, 0x10, 0x11}) {
    std::vector<uint8_t> table = id < 0x10 ? symbols.dc : symbols.ac;
    const auto count = static_cast<uint8_t>(table.size());
    table.insert(table.begin(), {id, 0, 0, 0, 0, 0, 0, 0, count, 0, 0, 0, 0, 0, 0, 0, 0});
    add(0xC4, table);
  }
  add(0xDA, {3, 1, 0x00, 2, 0x11, 3, symbols.cr_tables, 0, 63, 0});
  std::erase(bits, ' ');
  bits.append(size_t{16} * (3 * units - blocks), '0');
  bits.append(-bits.size() % 8, '1');
  for (size_t at = 0; at < bits.size(); at += 8) {
    file.push_back(std::stoi(bits.substr(at, 8), nullptr, 2));
    if (file.back() == 0xFF) file.push_back(0);
  }
  file.insert(file.end(), {0xFF, 0xD9});
  const auto bytes = std::as_bytes(std::span(file));
  return {bytes.begin(), bytes.end()};
}

struct HostGuesser : JpegGuesser {
  void Guess(const JpegWalk& walk) const override {
    for (int i = 0, stop = 0; i < walk.stretch_count; stop = walk.stretches[i++].stop) {
      walk.stretches[i] = walk.Guess(walk.stretches[i]);
      ++(walk.stretches[i].begin == stop ? right : wrong);
    }
  }

  mutable int right = 0;
  mutable int wrong = 0;
};

// Guesses, right or wrong, must not change the verdict.
std::optional<std::span<const std::byte>> Vouched(std::span<const std::byte> file) {
  const auto intact = IntactBaselineJpeg(file);
  EXPECT_EQ(IntactBaselineJpeg(file, HostGuesser()).has_value(), intact.has_value());
  return intact;
}

TEST(JpegScan, VouchesForBaselineFiles) {
  for (const Tweak& tweak :
       {Tweak(), Sampling(1, 1), Sampling(2, 1), Tweak(Restarts), Tweak(OwnCodes)}) {
    for (const int quality : {5, 75, 100}) {
      for (const int width : {1, 64, 131}) {
        Bytes file = Jpeg(width, 50, quality, tweak);
        const size_t size = file.size();
        file.resize(size + 9);  // As webcams pad their frames.
        EXPECT_EQ(Vouched(file).value_or(file).size(), size) << quality << " " << width;
      }
    }
  }
}

// Large files are walked in stretches, from guesses that a flat area defeats.
TEST(JpegScan, VouchesForLargeFiles) {
  const Tweak long_intervals = [](auto& jpeg) { jpeg.restart_in_rows = 5; };
  for (const Tweak& tweak : {Tweak(), Sampling(1, 1), Tweak(OwnCodes), long_intervals}) {
    for (const int flat_rows : {0, 600, 640}) {
      EXPECT_TRUE(Vouched(Jpeg(640, 640, 90, tweak, flat_rows))) << flat_rows;
    }
  }
}

TEST(JpegScan, GuessesNearlyEveryStretchOfADetailedPicture) {
  const HostGuesser guesser;
  EXPECT_TRUE(IntactBaselineJpeg(Jpeg(640, 640, 75), guesser));
  EXPECT_GT(guesser.right, 9 * guesser.wrong);
}

TEST(JpegScan, AddsDcValuesUpAcrossStretches) {
  const std::string same = "00000000 00000000 ";
  const std::string down = "00000001 01111111111 00000000 ";  // By 1,024.
  const std::string up = "00000001 10000000000 00000000 ";
  for (int component = 0; component < 3; ++component) {
    const auto file = [&](const std::string& first, const std::string& last) {
      std::string bits;
      for (int block = 0; block < 3000; ++block) {
        bits += block == component ? first : block == 2997 + component ? last : same;
      }
      return HandMade({}, bits, 3000, 1000);
    };
    EXPECT_TRUE(Vouched(file(down, up))) << component;
    EXPECT_FALSE(Vouched(file(down, down))) << component;
    EXPECT_FALSE(Vouched(file(up, up))) << component;
  }
}

TEST(JpegScan, CompletesAWebcamsFrameAndNoOther) {
  const Bytes webcam = Jpeg(70, 20, 60, [](jpeg_compress_struct& jpeg) {
    Sampling(2, 1)(jpeg);
    for (int side = 0; side < 2; ++side) {
      jpeg.dc_huff_tbl_ptrs[side]->sent_table = jpeg.ac_huff_tbl_ptrs[side]->sent_table = TRUE;
    }
  });
  EXPECT_FALSE(Vouched(webcam));
  const Bytes completed = WithStandardTables(webcam);
  EXPECT_TRUE(Vouched(completed));
  EXPECT_TRUE(
      std::ranges::equal(DecodePicture(completed)->bytes(), DecodePicture(webcam)->bytes()));
  EXPECT_FALSE(Vouched(WithStandardTables(Jpeg(70, 20, 60, OwnCodes))));
}

TEST(JpegScan, LeavesOtherKindsAlone) {
  for (const Tweak& tweak :
       std::vector<Tweak>{Sampling(4, 1), [](auto& jpeg) { jpeg_simple_progression(&jpeg); },
                          [](auto& jpeg) { jpeg_set_colorspace(&jpeg, JCS_RGB); },
                          [](auto& jpeg) { jpeg_set_colorspace(&jpeg, JCS_GRAYSCALE); }}) {
    EXPECT_FALSE(Vouched(Jpeg(40, 40, 75, tweak)));
  }
}

TEST(JpegScan, LeavesWhatOnlyLibjpegIsKnownToTolerate) {
  const std::string zeros = "00000000 00000001 00000001 ";  // A DC of 0, and 32 zeros.
  EXPECT_TRUE(Vouched(HandMade({})));
  EXPECT_TRUE(Vouched(HandMade({}, "00000001 01111111111 00000000", 1)));  // -1024.
  EXPECT_TRUE(Vouched(HandMade({}, zeros + "00000001 00000010 1", 1)));

  for (int i = 0; const Bytes& file : {
                      HandMade({.dc = {0, 0}}),
                      HandMade({.ac = {0x00, 0x0B}}),
                      HandMade({.cr_tables = 0x00}),
                      HandMade({}, "00000001 01111111110 00000000", 1),  // -1025.
                      HandMade({}, zeros + "00000010 1 00000001", 1),
                  }) {
    EXPECT_EQ(DecodePicture(file).status(), absl::OkStatus()) << i;
    EXPECT_FALSE(Vouched(file)) << i;
    ++i;
  }
}

TEST(JpegScan, NoticesACutAtAnyByte) {
  for (const Tweak& tweak : {Tweak(), Tweak(Restarts)}) {
    const Bytes file = Jpeg(70, 20, 60, tweak);
    for (size_t size = 0; size < file.size() - 2; ++size) {
      Bytes cut(file.begin(), file.begin() + size);
      ASSERT_FALSE(Vouched(cut)) << size;
      cut.insert(cut.end(), file.end() - 2, file.end());
      ASSERT_FALSE(Vouched(cut)) << size;
    }
  }
}

TEST(JpegScan, VouchesForNoDamageThatLibjpegNotices) {
  const std::array files = {Jpeg(70, 20, 60, OwnCodes), Jpeg(200, 100, 90)};
  std::mt19937 random(2);
  int vouched = 0;
  for (int i = 0; i < 3000; ++i) {
    Bytes damaged = files[i % 3 == 0];
    const auto at = damaged.begin() + random() % (damaged.size() - 20);
    if (i % 2 == 0) {
      *at ^= std::byte(1 << random() % 8);
    } else {
      damaged.erase(at, at + 1 + random() % 16);
    }
    if (!ReadPictureInfo(damaged).ok() || !Vouched(damaged)) continue;
    ++vouched;
    ASSERT_EQ(DecodePicture(damaged).status(), absl::OkStatus()) << i;
  }
  EXPECT_GT(vouched, 100);  // A value's own bits can change unnoticed.
}

}  // namespace
}  // namespace convlane
