#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/ops/vision/frame_placement.h"
#include "tests/tester/fixture.h"
#include "tests/vision/table.h"

namespace convlane::test {
namespace {

using Boxes = Detect::Boxes;
using Row = std::vector<double>;  // Of the result.

struct Scene {
  Detect op;
  int anchors = 0;
  int channels = 0;
  std::vector<DetectRow> frames;
  std::vector<float> head;  // [frames, anchors, channels]
  std::set<int> unwanted;

  float& at(int frame, int anchor, int channel) {
    return head[(frame * anchors + anchor) * channels + channel];
  }
};

// A 200x100 frame in a 64x64 input: x is scaled by 3.125, and y too, after 16 rows of padding.
DetectRow Frame(float score_threshold, float iou_threshold = 0.4501F) {
  static constexpr char kNeverRead = 0;
  const FrameFormat format{.width = 200, .height = 100};
  return {{&kNeverRead, format, Place(format, {Fit::kLetterboxCentred, {64, 64}}, {64, 64})},
          {score_threshold, iou_threshold}};
}

// Values are exact in FP16, and scores so coarse that many are equal.
Scene RandomScene(const Detect& op, int anchors, int channels, std::vector<DetectRow> frames) {
  Scene scene{op, anchors, channels, std::move(frames)};
  Random random(anchors);
  for (size_t i = 0; i < scene.frames.size() * anchors * channels; ++i) {
    const int channel = static_cast<int>(i % channels);
    float value = static_cast<float>(random.Int(0, 64)) / 64;
    if (channel == op.class_at) value = static_cast<float>(random.Int(0, op.classes - 1));
    if (channel < 4 * op.bins && op.grid_count > 0) value = 3 * value - 1;
    if (channel < 4 && op.grid_count == 0)
      value = static_cast<float>(random.Int(4, channel < 2 ? 60 : 20));
    if (channel >= 2 && channel < 4 && op.boxes == Boxes::kCorners) value += scene.head[i - 2];
    scene.head.push_back(value);
  }
  return scene;
}

// x, y and stride of each anchor.
std::vector<std::array<double, 3>> Cells(const Scene& scene) {
  std::vector<std::array<double, 3>> cells;
  for (const Detect::Grid& grid : scene.op.grids) {
    for (int y = 0; y < grid.rows; ++y) {
      for (int x = 0; x < grid.columns; ++x) cells.push_back({x * 1.0, y * 1.0, grid.stride * 1.0});
    }
  }
  cells.resize(scene.anchors, {0, 0, 1});
  return cells;
}

// In the network's pixels.
Row Decoded(const Detect& op, std::span<const float> v, const std::array<double, 3>& cell,
            int anchor, int nth_class) {
  const auto [x, y, stride] = cell;
  Row row(v.begin(), v.begin() + 4);
  if (op.boxes == Boxes::kSideBins) {
    for (int side = 0; side < 4; ++side) {
      double total = 0;
      double moment = 0;
      for (int i = 0; i < op.bins; ++i) {
        total += std::exp(v[side * op.bins + i]);
        moment += std::exp(v[side * op.bins + i]) * i;
      }
      row[side] = stride * ((side % 2 == 0 ? x : y) + 0.5 + (side < 2 ? -1 : 1) * moment / total);
    }
  } else if (op.boxes != Boxes::kCorners) {
    const bool cells = op.boxes == Boxes::kCellOffsets;
    const double w = cells ? std::exp(v[2]) * stride : v[2];
    const double h = cells ? std::exp(v[3]) * stride : v[3];
    const double cx = (v[0] + x) * stride;
    const double cy = (v[1] + y) * stride;
    row = {cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2};
  }
  const auto scores = v.subspan(op.scores_at, op.score_count());
  std::vector<int> ranked(scores.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::stable_sort(ranked, std::greater(), [&](int c) { return scores[c]; });
  const int chosen = ranked[nth_class];
  const float product = scores[chosen] * (op.objectness_at < 0 ? 1 : v[op.objectness_at]);
  row.push_back(op.root_score ? std::sqrt(product) : product);
  row.push_back(op.class_at < 0 ? static_cast<double>(chosen) : v[op.class_at]);
  row.push_back(anchor);
  for (int k = 0; k < op.keypoints; ++k) {
    const auto point = v.subspan(op.keypoints_at + k * op.keypoint_values, op.keypoint_values);
    row.insert(row.end(), {(point[0] + x) * stride, (point[1] + y) * stride});
    if (point.size() == 3) row.push_back(point[2]);
  }
  return row;
}

double Iou(const Row& a, const Row& b) {
  const double w = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const double h = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (w <= 0 || h <= 0) return 0;
  return w * h / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - w * h);
}

void MapToFrame(const Detect& op, Row& row) {
  for (int column = 0; column < op.columns(); ++column) {
    const int part = column < 4 ? column % 2 : column < 7 ? 2 : (column - 7) % op.keypoint_values;
    if (part == 2) continue;
    row[column] = (row[column] - 16 * part) * 3.125;
    if (column < 4 ? op.clip : op.clip_keypoints)
      row[column] = std::clamp(row[column], 0.0, part == 0 ? 200.0 : 100.0);
  }
}

// The summary and the detections of a frame whose values are finite.
std::vector<Row> Expected(const Scene& scene, int n) {
  const Detect& op = scene.op;
  const auto& [frame, filter] = scene.frames[n];
  const auto cells = Cells(scene);
  std::vector<Row> rows;
  for (int a = 0; a < scene.anchors && frame.data != nullptr; ++a) {
    const auto values = std::span(scene.head).subspan((n * scene.anchors + a) * scene.channels);
    for (int nth = 0; nth < op.classes_per_anchor; ++nth) {
      const Row row = Decoded(op, values, cells[a], a, nth);
      if (row[4] > filter.score_threshold && !scene.unwanted.contains(static_cast<int>(row[5]))) {
        rows.push_back(row);
      }
    }
  }
  std::stable_sort(rows.begin(), rows.end(),
                   [](const Row& a, const Row& b) { return a[4] > b[4]; });
  bool truncated = std::ssize(rows) > op.max_candidates;
  if (truncated) rows.resize(op.max_candidates);
  std::vector<Row> kept;
  for (const Row& row : rows) {
    const auto hides = [&](const Row& better) {
      return op.suppress && (op.class_agnostic || better[5] == row[5]) &&
             Iou(better, row) > filter.iou_threshold;
    };
    if (std::none_of(kept.begin(), kept.end(), hides)) kept.push_back(row);
    if (std::ssize(kept) <= op.max_detections) continue;
    kept.pop_back();
    truncated = true;
    break;
  }
  for (Row& row : kept) MapToFrame(op, row);
  kept.insert(kept.begin(), {static_cast<double>(kept.size()), truncated ? 1.0 : 0.0});
  return kept;
}

class DetectTest : public BackendTest {
 protected:
  // In FP32 and FP16, with channels or anchors adjacent. `broken` are the frames that must fail.
  void ExpectDetected(const Scene& scene, const std::set<int>& broken = {}) {
    const auto frames = static_cast<int>(scene.frames.size());
    std::vector<std::vector<Row>> expected;
    for (int n = 0; n < frames && backend() != nullptr; ++n) {
      expected.push_back(broken.contains(n) ? std::vector<Row>{{0, 0, 1}} : Expected(scene, n));
    }
    for (const bool transposed : {false, true}) {
      for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
        Case test_case;
        Operand head = test_case.Input(HeadTensor(scene, dtype, transposed)).last();
        if (transposed) head.view = head.view.Transposed(Dims{0, 2, 1});
        test_case.Input(MakeTable(scene.frames, scene.op.classes, scene.unwanted))
            .Detect(scene.op, head, {.dense = !transposed});
        const Operand output = test_case.last();
        Expect(test_case, [&](const Runner& runner) {
          return Mismatch(expected, output.view,
                          reinterpret_cast<const float*>(runner.buffer(output.buffer)));
        });
      }
    }
  }

 private:
  static Tensor HeadTensor(const Scene& scene, DType dtype, bool transposed) {
    const int64_t frames = std::ssize(scene.frames);
    const int64_t anchors = scene.anchors;
    const int64_t channels = scene.channels;
    Tensor tensor(*TensorType::Make(
        dtype, transposed ? Dims{frames, channels, anchors} : Dims{frames, anchors, channels}));
    std::byte* bytes = tensor.mutable_bytes().data();
    for (int64_t i = 0; i < frames * anchors * channels; ++i) {
      const int64_t n = i / channels / anchors;
      const int64_t at =
          transposed ? (n * channels + i % channels) * anchors + i / channels % anchors : i;
      if (dtype == DType::kFloat16) {
        reinterpret_cast<Half*>(bytes)[at] = static_cast<Half>(scene.head[i]);
      } else {
        reinterpret_cast<float*>(bytes)[at] = scene.head[i];
      }
    }
    return tensor;
  }

  static std::string Mismatch(const std::vector<std::vector<Row>>& expected, const View& view,
                              const float* buffer) {
    for (int64_t i = 0; i < view.elements(); ++i) {
      const int64_t column = i % view.shape[2];
      const int64_t row = i / view.shape[2] % view.shape[1];
      const int64_t n = i / view.shape[2] / view.shape[1];
      const bool given = row < std::ssize(expected[n]) && column < std::ssize(expected[n][row]);
      const double wanted = given ? expected[n][row][column] : 0;
      const float value = buffer[view.offset + n * view.strides[0] + row * view.strides[1] +
                                 column * view.strides[2]];
      if (std::abs(value - wanted) <= 1e-3) continue;
      return absl::StrCat("frame ", n, " row ", row, " column ", column, ": ", value, ", expected ",
                          wanted);
    }
    return "";
  }
};
INSTANTIATE_TEST_SUITE_P(, DetectTest, testing::ValuesIn(Backends()),
                         testing::PrintToStringParamName());

constexpr std::array<Detect::Grid, Detect::kMaxGrids> kGrids = {
    {{8, 8, 9}, {16, 4, 5}, {32, 2, 3}}};
constexpr int kCells = 72 + 20 + 6;

TEST_P(DetectTest, DecodesEachKindOfHead) {
  const std::vector<DetectRow> frames = {Frame(0.3F), Frame(0.8F, 0.1001F), {}, Frame(1)};
  ExpectDetected(RandomScene({.boxes = Boxes::kCellOffsets,
                              .grid_count = 3,
                              .grids = kGrids,
                              .objectness_at = 4,
                              .scores_at = 5,
                              .classes = 80},
                             kCells, 85, frames));
  ExpectDetected(RandomScene({.boxes = Boxes::kCellOffsets,
                              .grid_count = 3,
                              .grids = kGrids,
                              .objectness_at = 4,
                              .scores_at = 5,
                              .keypoints_at = 6,
                              .keypoints = 5},
                             kCells, 16, frames));
  ExpectDetected(RandomScene({.boxes = Boxes::kSideBins,
                              .bins = 8,
                              .grid_count = 3,
                              .grids = kGrids,
                              .scores_at = 32,
                              .classes = 3},
                             kCells, 35, frames));
  ExpectDetected(RandomScene({.boxes = Boxes::kCentreSize,
                              .keypoints_at = 6,
                              .classes = 2,
                              .keypoints = 17,
                              .keypoint_values = 3,
                              .clip = true},
                             131, 57, frames));
  ExpectDetected(RandomScene({.class_at = 5, .classes = 200, .suppress = false}, 300, 6, frames));
}

TEST_P(DetectTest, TakesRootsOfScoresAndClipsKeypoints) {
  ExpectDetected(RandomScene({.boxes = Boxes::kCellOffsets,
                              .grid_count = 3,
                              .grids = kGrids,
                              .objectness_at = 4,
                              .scores_at = 5,
                              .keypoints_at = 6,
                              .keypoints = 5,
                              .root_score = true,
                              .clip_keypoints = true},
                             kCells, 16, {Frame(0.3F), Frame(0.9F)}));
}

TEST_P(DetectTest, SuppressesAcrossClasses) {
  ExpectDetected(RandomScene({.classes = 5, .class_agnostic = true}, 1100, 9,
                             {Frame(0), Frame(0.9F, 0.1001F)}));
}

TEST_P(DetectTest, AnAnchorCountsForSeveralClasses) {
  for (const int classes : {3, 80}) {
    Scene scene = RandomScene({.boxes = Boxes::kCellOffsets,
                               .grid_count = 3,
                               .grids = kGrids,
                               .keypoints_at = 4 + classes,
                               .classes = classes,
                               .keypoints = 1,
                               .classes_per_anchor = 3},
                              kCells, 6 + classes, {Frame(0.3F), {}, Frame(0.97F)});
    scene.unwanted = {1};
    ExpectDetected(scene);
  }
}

TEST_P(DetectTest, CandidateCountsAroundWarpsAndBlocks) {
  for (const int anchors : {1, 2, 31, 32, 33, 511, 513, 1100}) {
    ExpectDetected(RandomScene({.classes = 3, .max_detections = 1024}, anchors, 7,
                               {Frame(0), Frame(0, 0.0501F)}));
  }
}

TEST_P(DetectTest, KeepsTheBestAndSaysSo) {
  for (const int max_candidates : {1, 100, Detect::kMaxCandidates}) {
    ExpectDetected(RandomScene({.max_candidates = max_candidates}, 10500, 5,
                               {Frame(0, 0.2001F), Frame(0.9F), Frame(0.5F, 1)}));
  }
  // Exactly full is not truncated.
  for (const int anchors : {40, 41}) {
    Scene scene = RandomScene({.suppress = false, .max_detections = 40}, anchors, 5, {Frame(0)});
    for (int a = 0; a < anchors; ++a) scene.at(0, a, 4) = 0.5F;
    EXPECT_EQ(Expected(scene, 0)[0], (Row{40, anchors - 40.0}));
    ExpectDetected(scene);
  }
}

TEST_P(DetectTest, EqualScoresGoByRisingAnchor) {
  Scene scene = RandomScene({.max_candidates = 777}, 5000, 5, {Frame(0.1F)});
  for (int a = 0; a < scene.anchors; ++a) scene.at(0, a, 4) = 0.5F;
  ExpectDetected(scene);
}

TEST_P(DetectTest, FiltersClasses) {
  Scene scene = RandomScene({.classes = 130}, 400, 134, {Frame(0.2F), Frame(0.2F)});
  for (int c = 0; c < 130; c += 2) scene.unwanted.insert(c);
  ExpectDetected(scene);
}

TEST_P(DetectTest, AValueThatIsNotFiniteFailsItsFrameAlone) {
  Scene scene =
      RandomScene({.boxes = Boxes::kCentreSize, .objectness_at = 4, .scores_at = 5, .classes = 11},
                  70, 16, std::vector(8, Frame(0.3F)));
  scene.at(1, 69, 15) = NAN;
  scene.at(2, 0, 4) = NAN;
  scene.at(3, 33, 7) = -INFINITY;
  scene.at(4, 5, 4) = 0;
  scene.at(4, 5, 5) = INFINITY;
  scene.at(5, 9, 4) = scene.at(5, 9, 5) = 1;
  scene.at(5, 9, 2) = NAN;
  // Neither the box of an anchor that is no candidate, nor anything in a frame that fills a batch.
  scene.at(6, 9, 4) = 0;
  scene.at(6, 9, 2) = INFINITY;
  scene.frames[7] = {};
  scene.at(7, 1, 5) = NAN;
  ExpectDetected(scene, {1, 2, 3, 4, 5});
}

}  // namespace
}  // namespace convlane::test
