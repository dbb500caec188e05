#include "server/request/objects.h"

#include <cstdint>
#include <string>
#include <utility>

namespace convlane::models {
namespace {

// Where each row along axis 0 starts, and where the last one ends.
std::vector<size_t> RowEdges(const WireTensor& output, std::string_view data) {
  const int64_t rows = output.shape[0];
  std::vector<size_t> edges = {0};
  for (int64_t row = 0; row < rows; ++row) {
    size_t bytes = data.size() / rows;
    if (output.datatype == kBytes) {
      uint32_t length = 0;
      data.copy(reinterpret_cast<char*>(&length), sizeof(length), edges.back());
      bytes = sizeof(length) + length;
    }
    edges.push_back(edges.back() + bytes);
  }
  return edges;
}

void KeepRows(WireTensor& output, std::span<const int> rows) {
  const std::string_view data = output.data.Flatten();
  const std::vector<size_t> edges = RowEdges(output, data);
  std::string kept;
  for (const int row : rows) kept += data.substr(edges[row], edges[row + 1] - edges[row]);
  output.data = std::move(kept);
  output.shape[0] = std::ssize(rows);
}

}  // namespace

void KeepObjects(std::vector<WireTensor>& answer, std::span<const int> indices) {
  const std::vector<int> frames = FramesOfObjects(answer);
  for (WireTensor& output : answer) {
    if (output.name == "counts") {
      std::vector<int32_t> counts(output.shape[0]);
      for (const int index : indices) ++counts[frames[index]];
      SetValues(output, counts);
    } else if (output.name != "truncated") {
      KeepRows(output, indices);
    }
  }
}

std::vector<int> FramesOfObjects(std::span<const WireTensor> answer) {
  std::vector<int> frames;
  for (int frame = 0; const int32_t count : ValuesOf<int32_t>(*FindOutput(answer, "counts"))) {
    frames.insert(frames.end(), count, frame++);
  }
  return frames;
}

}  // namespace convlane::models
