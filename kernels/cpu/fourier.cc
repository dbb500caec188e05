// Tiles overlap by the taps' size, and go through in pairs: one as the real part and one as the
// imaginary. Every transform runs down columns, so vectors need no shuffles; rows are done by
// transposing. Frequencies stay transposed and in bit-reversed order, which a product does not
// mind.
#include "kernels/cpu/fourier.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <span>
#include <vector>

#include "kernels/host/parallel.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/formulas.h"

namespace convlane::cpu {
namespace {

using host::Array;
using host::Tile;

constexpr int kMaxSide = 256;

// A square of complex values.
class Square {
 public:
  explicit Square(int side)
      : side_(side), values_(size_t{2} * side * pitch()), spare_(values_.size()) {
    for (int i = 0; i < side / 2; ++i) {
      const double angle = -2 * std::numbers::pi * i / side;
      turns_[i] = {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))};
    }
  }

  // `part` is 0 for the real one.
  float* Row(int part, int64_t row) { return &values_[(int64_t{part} * side_ + row) * pitch()]; }
  Tile Part(int part) {
    return {DType::kFloat32, reinterpret_cast<std::byte*>(Row(part, 0)), pitch()};
  }

  // There and back multiplies by the number of values.
  template <bool kInverse>
  void Transform() {
    TransformColumns<kInverse>(0, side_);
    const std::array before = {Part(0), Part(1)};
    values_.swap(spare_);
    for (const int part : {0, 1})
      host::CopyTile(Part(part), before[part].Transposed(), {side_, side_});
    TransformColumns<kInverse>(0, side_);
  }

  void MultiplyByConjugate(const Square& other) {
    const size_t count = values_.size() / 2;
    float* ours = values_.data();
    const float* theirs = other.values_.data();
#pragma omp simd
    for (size_t i = 0; i < count; ++i) {
      const float real = ours[i] * theirs[i] + ours[count + i] * theirs[count + i];
      ours[count + i] = ours[count + i] * theirs[i] - ours[i] * theirs[count + i];
      ours[i] = real;
    }
  }

 private:
  int64_t pitch() const { return side_ + 16; }  // So that a column does not share one cache set.

  template <bool kInverse>
  void TransformColumns(int first, int size) {
    const int half = size / 2;
    const auto halves = [&] {
      if (half == 1) return;
      TransformColumns<kInverse>(first, half);
      TransformColumns<kInverse>(first + half, half);
    };
    if (kInverse) halves();
    for (int i = 0; i < half; ++i) {
      Butterflies<kInverse>(first + i, first + half + i, turns_[i * side_ / size]);
    }
    if (!kInverse) halves();
  }

  template <bool kInverse>
  void Butterflies(int upper, int lower, std::array<float, 2> turn) {
    const float c = turn[0];
    const float s = turn[1];
    float* a_real = Row(0, upper);
    float* a_imaginary = Row(1, upper);
    float* b_real = Row(0, lower);
    float* b_imaginary = Row(1, lower);
    const int side = side_;
#pragma omp simd
    for (int i = 0; i < side; ++i) {
      const float ar = a_real[i];
      const float ai = a_imaginary[i];
      const float br = kInverse ? b_real[i] * c + b_imaginary[i] * s : b_real[i];
      const float bi = kInverse ? b_imaginary[i] * c - b_real[i] * s : b_imaginary[i];
      a_real[i] = ar + br;
      a_imaginary[i] = ai + bi;
      b_real[i] = kInverse ? ar - br : (ar - br) * c - (ai - bi) * s;
      b_imaginary[i] = kInverse ? ai - bi : (ar - br) * s + (ai - bi) * c;
    }
  }

  int side_;
  std::vector<float> values_;
  std::vector<float> spare_;
  std::array<std::array<float, 2>, kMaxSide / 2> turns_ = {};
};

// Tiles are numbered through channels, images, rows and columns.
struct Tiling {
  Tiling(const View& x, const View& taps, int side)
      : side(side),
        rows(static_cast<int>(taps.shape[1])),
        columns(static_cast<int>(taps.shape[2])),
        down(CeilDiv(x.shape[2], kept_rows())),
        across(CeilDiv(x.shape[3], kept_columns())),
        per_set(down * across * x.shape[0] * x.shape[1] / taps.shape[0]) {}

  int kept_rows() const { return side - rows + 1; }
  int kept_columns() const { return side - columns + 1; }
  // For each set of taps, in direct sums' products; measured on Zen 4.
  int64_t cost() const { return (CeilDiv(per_set, 2) + 1) * side * side * 370; }

  int side;
  int rows;
  int columns;
  int64_t down;
  int64_t across;
  int64_t per_set;
};

struct Place {
  Place(const Tiling& tiling, int64_t images, int64_t tile)
      : left(static_cast<int>(tile % tiling.across * tiling.kept_columns())),
        top(static_cast<int>(tile / tiling.across % tiling.down * tiling.kept_rows())),
        image(tile / tiling.across / tiling.down % images),
        channel(tile / tiling.across / tiling.down / images) {}

  Tile PlaneOf(const Array& array) const {
    const Dims& strides = array.view.strides;
    return {DType::kUint8, array.data() + image * strides[0] + channel * strides[1], strides[2],
            strides[3]};
  }

  int left;
  int top;
  int64_t image;
  int64_t channel;
};

void Load(Border border, const Array& x, const Tiling& tiling, const Place& place, Square& square,
          int part) {
  const Tile plane = place.PlaneOf(x);
  const auto height = static_cast<int>(x.view.shape[2]);
  const auto width = static_cast<int>(x.view.shape[3]);
  const int left = place.left - tiling.columns / 2;
  const int begin = std::max(-left, 0);
  const int end = std::min(width - left, tiling.side);
  for (int row = 0; row < tiling.side; ++row) {
    float* to = square.Row(part, row);
    const int y = BorderIndex(place.top - tiling.rows / 2 + row, height, border);
    if (y < 0) {
      std::fill_n(to, tiling.side, 0);
      continue;
    }
    host::CopyTile({DType::kFloat32, reinterpret_cast<std::byte*>(to + begin)},
                   {DType::kUint8, plane.At(y, left + begin), 0, plane.column_stride},
                   {1, end - begin});
    const auto beyond = [&](int i) {
      const int column = BorderIndex(left + i, width, border);
      to[i] = column < 0 ? 0 : static_cast<uint8_t>(*plane.At(y, column));
    };
    for (int i = 0; i < begin; ++i) beyond(i);
    for (int i = end; i < tiling.side; ++i) beyond(i);
  }
}

void Store(const Tile& sums, const Tiling& tiling, const Place& place, const Array& out) {
  Tile to = place.PlaneOf(out);
  to.data = to.At(place.top, place.left);
  host::CopyTile(
      to, sums,
      {std::min(tiling.kept_rows(), static_cast<int>(out.view.shape[2]) - place.top),
       std::min(tiling.kept_columns(), static_cast<int>(out.view.shape[3]) - place.left)});
}

Square Spectrum(const float* taps, const Tiling& tiling) {
  Square square(tiling.side);
  const auto scale = 1 / static_cast<float>(tiling.side * tiling.side);
  for (int row = 0; row < tiling.rows; ++row) {
    for (int i = 0; i < tiling.columns; ++i) square.Row(0, row)[i] = *taps++ * scale;
  }
  square.Transform<false>();
  return square;
}

// The error grows with the taps' magnitudes. Within this it is at most about 0.005 of a level.
bool HasModestGain(const Array& taps, int64_t area) {
  constexpr float kMostGain = 64;
  for (int64_t set = 0; set < taps.view.shape[0]; ++set) {
    float gain = 0;
    for (const float tap : std::span(taps.data<float>() + set * area, area)) gain += std::abs(tap);
    if (!(gain <= kMostGain)) return false;
  }
  return true;
}

}  // namespace

bool FilterByFourier(Border border, const Array& x, const Array& taps, const Array& out) {
  if (x.view.dtype != DType::kUint8 || out.view.dtype != DType::kUint8) return false;
  const Tiling tiling = std::ranges::min(
      {Tiling(x.view, taps.view, kMaxSide / 2), Tiling(x.view, taps.view, kMaxSide)}, {},
      &Tiling::cost);
  const int64_t sets = taps.view.shape[0];
  const int64_t area = int64_t{tiling.rows} * tiling.columns;
  if (tiling.cost() >= x.view.elements() / sets * area || !HasModestGain(taps, area)) return false;

  for (int64_t set = 0; set < sets; ++set) {
    const Square spectrum = Spectrum(taps.data<float>() + set * area, tiling);
    host::ParallelFor(CeilDiv(tiling.per_set, 2), tiling.cost(), [&](int64_t begin, int64_t end) {
      Square square(tiling.side);
      for (int64_t pair = begin; pair < end; ++pair) {
        // An odd one out is its own partner.
        const auto place = [&](int part) {
          const int64_t tile = std::min(2 * pair + part, tiling.per_set - 1);
          return Place(tiling, x.view.shape[0], set * tiling.per_set + tile);
        };
        for (const int part : {0, 1}) Load(border, x, tiling, place(part), square, part);
        square.Transform<false>();
        square.MultiplyByConjugate(spectrum);
        square.Transform<true>();
        for (const int part : {0, 1}) Store(square.Part(part), tiling, place(part), out);
      }
    });
  }
  return true;
}

}  // namespace convlane::cpu
