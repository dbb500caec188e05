// JPEG files for tests: libjpeg's, and ones made bit by bit.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

namespace convlane {

using Bytes = std::vector<std::byte>;
using Tweak = std::function<void(jpeg_compress_struct&)>;

// Flat on the left and noise on the right, for both the shortest and the longest codes.
inline Bytes Jpeg(int width, int height, int quality, const Tweak& tweak = {}, int flat_rows = 0) {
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

inline Tweak Sampling(int across, int down) {
  return [=](jpeg_compress_struct& jpeg) {
    jpeg.comp_info[0].h_samp_factor = across;
    jpeg.comp_info[0].v_samp_factor = down;
  };
}
inline void Restarts(jpeg_compress_struct& jpeg) { jpeg.restart_interval = 2; }
inline void OwnCodes(jpeg_compress_struct& jpeg) { jpeg.optimize_coding = TRUE; }

struct Symbols {
  std::vector<uint8_t> dc = {0, 11};
  std::vector<uint8_t> ac = {0x00, 0xF0, 0xE1};  // End of block, 16 zeros, 14 zeros and a value.
  uint8_t cr_tables = 0x11;
};

// A 4:4:4 file of `units` in a row. Each code is 8 bits: its symbol's index. `bits` holds the first
// blocks, of which there are `blocks`, and the others are empty.
inline Bytes HandMade(const Symbols& symbols, std::string bits = "", int blocks = 0,
                      int units = 2) {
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

}  // namespace convlane
