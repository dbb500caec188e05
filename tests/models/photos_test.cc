// Trained detectors on real photos. The expected results come from ONNX Runtime and OpenCV, with
// the steps of each family's own code around the network.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "tests/models/fixture.h"

namespace convlane::test {
namespace {

struct Found {
  std::string photo;
  Strings labels;
  Floats scores;
  Floats boxes;
  Floats keypoints;
};

class PhotosTest : public BackendFolderTest {
 protected:
  void SetUp() override {
    BackendFolderTest::SetUp();
    const char* shared = std::getenv("CONVLANE_SHARED");
    data_ = std::filesystem::path(shared != nullptr ? shared : "../shared") / "data";
    if (!std::filesystem::exists(data_)) GTEST_SKIP() << data_ << " is absent; set CONVLANE_SHARED";
  }

  // Sends each photo alone, and then all as one batch.
  void ExpectFound(const std::string& model, const std::string& settings,
                   const std::vector<Found>& expected, float score_tolerance,
                   float pixel_tolerance) {
    ASSERT_OK(Load(Read("models/" + model), settings));
    std::vector<std::unique_ptr<Job>> jobs;
    std::vector<Reply> replies;
    for (const Found& found : expected) {
      const models::Request request{.inputs = {Files({Read(PathOf(found.photo))})}};
      replies.push_back(Infer(request));
      jobs.push_back(*NewJob(request));
    }
    for (const Reply& reply : RunTogether(jobs)) replies.push_back(reply);
    for (size_t i = 0; i < replies.size(); ++i) {
      const Found& found = expected[i % expected.size()];
      SCOPED_TRACE(found.photo + (i < expected.size() ? " alone" : " in a batch"));
      EXPECT_EQ(replies[i].strings("labels"), found.labels);
      EXPECT_TRUE(Near(replies[i].numbers("scores"), found.scores, score_tolerance));
      EXPECT_TRUE(Near(replies[i].numbers("boxes"), found.boxes, pixel_tolerance));
      if (found.keypoints.empty()) continue;
      EXPECT_TRUE(Near(replies[i].numbers("keypoints"), found.keypoints, pixel_tolerance));
    }
  }

 private:
  static std::string PathOf(const std::string& photo) {
    return photo.ends_with(".jpg") ? "coco/images/" + photo : "photos/" + photo + ".png";
  }

  std::string Read(const std::string& name) const {
    return (std::ostringstream() << std::ifstream(data_ / name, std::ios::binary).rdbuf()).str();
  }

  std::filesystem::path data_;
};
INSTANTIATE_TEST_SUITE_P(, PhotosTest, testing::ValuesIn(engine::Backends::kNames),
                         [](const auto& info) { return std::string(info.param); });

// What a resize that rounds a few ties the other way may change.
constexpr float kScore = 0.001;
constexpr float kPixels = 0.3;

const std::vector<Found> kYoloxFinds = {
    {"astronaut", {"person"}, {0.9258}, {11.4, 20.2, 368.8, 507.2}},
    {"coffee",
     {"cup", "dining table"},
     {0.8984, 0.7379},
     {162.2, 16.3, 420.9, 294.2, 0.3, 0.4, 598.2, 397.9}},
    {"chelsea", {"cat"}, {0.6210}, {0, 0, 449.5, 300}}};

TEST_P(PhotosTest, YoloxNano) {
  ExpectFound("yolox_nano.onnx", "preset: 'yolox'", kYoloxFinds, kScore, kPixels);
}

TEST_P(PhotosTest, YoloxNanoAtFp16) {
  ExpectFound("yolox_nano.onnx", "preset: 'yolox' precision: FP16", kYoloxFinds, 0.01, 2);
}

TEST_P(PhotosTest, Yunet) {
  ExpectFound("yunet_n_320.onnx", "preset: 'yunet'",
              {{"astronaut",
                {"face"},
                {0.9373},
                {179.7, 59.7, 270.2, 177.3},
                {204.4, 105.2, 246.7, 105.1, 223.7, 128.2, 205.3, 145.1, 242.8, 145.1}},
               {"000000386912.jpg",
                {"face"},
                {0.9111},
                {285.3, 156.6, 334.0, 223.5},
                {296.6, 182.4, 318.4, 182.6, 305.8, 195.9, 298.9, 206.7, 316.4, 206.9}},
               {"coffee"},
               {"chelsea"}},
              kScore, kPixels);
}

TEST_P(PhotosTest, Nanodet) {
  ExpectFound("nanodet_m_320.onnx", "preset: 'nanodet'",
              {{"astronaut", {"person"}, {0.6772}, {12.5, 11.2, 358.9, 507.6}},
               {"coffee",
                {"cup", "dining table"},
                {0.6428, 0.4842},
                {165.9, 15.1, 422.9, 340.0, 0.4, 5.8, 554.7, 393.2}},
               {"chelsea", {"cat"}, {0.6819}, {0.4, 0, 413.4, 291.2}},
               {"000000289393.jpg",
                {"dog", "cow"},
                {0.5672, 0.4099},
                {66.9, 198.2, 364.4, 414.8, 66.9, 198.2, 364.4, 414.8}}},
              kScore, kPixels);
}

}  // namespace
}  // namespace convlane::test
