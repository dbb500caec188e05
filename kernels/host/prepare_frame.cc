#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/host/frame_table.h"
#include "kernels/host/loops.h"
#include "kernels/host/parallel.h"
#include "kernels/host/resample.h"
#include "kernels/ops/vision/frame_formulas.h"

namespace convlane::host {
namespace {

// GCC would otherwise call the sampler for each pixel.
[[gnu::flatten]] void PrepareRow(const PrepareFrame& op, const FrameRow& frame,
                                 std::span<const Taps> columns, int y, std::span<Pixel> row) {
  const AxisPlacement& across = frame.placement.x;
  std::ranges::fill(row, Padding(op));
  if (frame.data == nullptr) return;
  const Taps rows = TapsAt(y, frame.placement.y, frame.format.height);
  if (rows.is_padding) return;
  const bool warps = op.interpolation == PrepareFrame::Interpolation::kLinearWarp;
  // The copy cannot alias the row, so it stays in registers.
  VisitSampler(frame, warps, [&, op, warps, unit = LevelUnit(frame.format)](const auto sample) {
    for (int x = across.begin; x < across.end; ++x) {
      const Pixel rgb = warps ? Warped(op, frame, sample, x, y, unit) : sample(columns[x], rows);
      row[x] = Normalised(op, rgb, unit);
    }
  });
}

// Writes a row of frame `n`'s result, or a column.
void StoreLine(const Array& result, int64_t n, int64_t index, bool is_column,
               std::span<Pixel> pixels) {
  const View& view = result.view;
  const int64_t offset = n * view.strides[0] + index * view.strides[is_column ? 3 : 2];
  const Tile to{view.dtype, result.data() + offset * SizeOf(view.dtype), view.strides[1],
                view.strides[is_column ? 2 : 3]};
  const Tile from{DType::kFloat32, reinterpret_cast<std::byte*>(pixels.data()), 1, 3};
  CopyTile(to, from,
           {.rows = static_cast<int>(view.shape[1]), .columns = static_cast<int>(pixels.size())});
}

void Interpolate(const PrepareFrame& op, const FrameRow& frame, const Array& result, int64_t n) {
  std::vector<Taps> columns(op.width);
  for (int x = 0; x < op.width; ++x) columns[x] = TapsAt(x, frame.placement.x, frame.format.width);
  ParallelFor(op.height, int64_t{op.height} * op.width * 12, [&](int64_t begin, int64_t end) {
    std::vector<Pixel> row(op.width);
    for (int64_t y = begin; y < end; ++y) {
      PrepareRow(op, frame, columns, static_cast<int>(y), row);
      StoreLine(result, n, y, /*is_column=*/false, row);
    }
  });
}

void Antialias(const PrepareFrame& op, const FrameRow& frame, const Array& result, int64_t n) {
  const Resampler resampler(op, frame);
  const int64_t cost = (int64_t{op.height} * op.width + frame.format.bytes()) * 12;
  ParallelFor(resampler.lines(), cost, [&](int64_t begin, int64_t end) {
    resampler.MakeLines(static_cast<int>(begin), static_cast<int>(end),
                        [&](int index, std::span<Pixel> pixels) {
                          StoreLine(result, n, index, IsTransposed(frame), pixels);
                        });
  });
}

}  // namespace

void Compute(const PrepareFrame& op, Arrays inputs, Arrays outputs) {
  for (int64_t n = 0; n < outputs[0].view.shape[0]; ++n) {
    const FrameRow& frame = RowOf(inputs[0], n);
    if (op.antialiases() && frame.data != nullptr) {
      Antialias(op, frame, outputs[0], n);
    } else {
      Interpolate(op, frame, outputs[0], n);
    }
  }
}

}  // namespace convlane::host
