#include <malloc.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/repository/check.h"
#include "tests/models/fixture.h"
#include "tests/models/toy_models.h"

namespace convlane::test {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;

class RepositoryTest : public FolderTest {
 protected:
  static models::Request Ones() { return {.inputs = {FloatInput("x", {1, 4}, {1, 1, 1, 1})}}; }

  // Which Scaler answers; 0 if none does.
  float Factor(std::string_view name = "m", std::string_view version = "") {
    const Reply reply = Infer(Ones(), name, version);
    return reply.status().ok() ? reply.numbers("y")[0] : 0;
  }
};

TEST_F(RepositoryTest, FindsBothLayouts) {
  Write("flat.onnx", Scaler(2));
  Write("caméra 1.ONNX", Scaler(3));
  Write("triton/1/model.onnx", Scaler(4));
  Write("triton/10/model.onnx/model.onnx", Scaler(5));
  Write("triton/011/model.onnx", Scaler(6));
  Write("bare/model.onnx", Scaler(7));
  Write("notes/readme.txt", "");
  Write("._flat.onnx", "a resource fork");
  EXPECT_EQ((Floats{Factor("flat"), Factor("caméra 1"), Factor("triton"), Factor("bare")}),
            (Floats{2, 3, 5, 7}));
  EXPECT_EQ(repository().Index().size(), 4);
  EXPECT_TRUE(Says(repository().Find("triton", "1").status(), "version 1", StatusCode::kNotFound));
  EXPECT_TRUE(Says(repository().Find("triton", "x").status(), "must be a number"));
  EXPECT_TRUE(Says(repository().Load("../flat"), "unknown model", StatusCode::kNotFound));
}

TEST_F(RepositoryTest, RefusesAMissingFolder) {
  device::Context context(SharedBackends(), options_);
  models::Decoders decoders;
  EXPECT_TRUE(Says(models::Repository::Open(folder() / "absent", context, decoders).status(),
                   "cannot read the folder"));
}

TEST_F(RepositoryTest, FollowsTheVersionPolicy) {
  for (const int version : {1, 2, 3})
    Write(std::to_string(version).insert(0, "m/") + "/net.onnx", Scaler(version));
  const auto versions = [&](const std::string& policy) {
    Write("m/config.pbtxt", "default_model_filename: 'net.onnx' version_policy {" + policy + "}");
    EXPECT_EQ(repository().Load("m"), absl::OkStatus());
    return repository().Describe("m")->versions;
  };
  EXPECT_EQ(versions("all {}"), (std::vector<int64_t>{1, 2, 3}));
  EXPECT_EQ(versions("latest { num_versions: 2 }"), (std::vector<int64_t>{2, 3}));
  EXPECT_EQ(versions("specific { versions: [1, 2] }"), (std::vector<int64_t>{1, 2}));
  EXPECT_EQ((Floats{Factor(), Factor("m", "1")}), (Floats{2, 1}));
}

TEST_F(RepositoryTest, ABrokenModelLeavesTheOthersServing) {
  Write("good.onnx", Scaler(2));
  Write("odd.onnx", Onnx("(float[1, 4] x) => (float[1, 4] y) { y = Hardmax(x) }"));
  Write("twice.onnx", Scaler(2));
  Write("twice/1/model.onnx", Scaler(2));
  fs::create_symlink("gone", folder() / "unlinked.pbtxt");
  Write("unlinked.onnx", Scaler(2));
  EXPECT_EQ(Factor("good"), 2);
  EXPECT_TRUE(Says(repository().Find("odd").status(), "Hardmax", StatusCode::kUnavailable));
  EXPECT_TRUE(Says(repository().Find("twice").status(), "same name", StatusCode::kUnavailable));
  EXPECT_TRUE(
      Says(repository().Find("unlinked").status(), "unlinked.pbtxt", StatusCode::kUnavailable));
  for (const auto& entry : repository().Index()) {
    EXPECT_EQ(entry.ready, entry.name == "good");
    EXPECT_EQ(entry.ready, entry.reason.empty());
  }
}

TEST_F(RepositoryTest, TakesUpFilesOnceTheyHaveSettled) {
  repository();
  Write("m.onnx", Scaler(2));
  repository().Refresh();
  EXPECT_EQ(Factor(), 0);
  repository().Refresh();
  EXPECT_EQ(Factor(), 2);

  for (const float factor : {3, 4}) {
    Write("m.onnx", Scaler(factor));
    repository().Refresh();
    EXPECT_EQ(Factor(), 2);
  }
  repository().Refresh();
  EXPECT_EQ(Factor(), 4);
  const models::ModelHandle unchanged = *repository().Find("m");
  Settle();
  EXPECT_EQ(*repository().Find("m"), unchanged);

  fs::remove(folder() / "m.onnx");
  Settle();
  EXPECT_TRUE(repository().Index().empty());
}

TEST_F(RepositoryTest, ABadReplacementLeavesTheOldOneServing) {
  ASSERT_OK(Load(Scaler(2), ""));
  const std::string next = Scaler(3);
  for (size_t size = 0; size < next.size(); size += 7) {
    Write("m.onnx", next.substr(0, size));
    Settle();
    ASSERT_EQ(Factor(), 2) << size;
  }
  Write("m.onnx", next);
  Write("m.pbtxt", "label_filename: 'late.txt'");
  Settle();
  EXPECT_EQ(Factor(), 2);
  EXPECT_TRUE(repository().Index()[0].ready);
  EXPECT_TRUE(absl::StrContains(repository().Index()[0].reason, "late.txt"));
  Write("late.txt", "a\nb\nc\nd\n");
  Settle();
  EXPECT_EQ(Factor(), 3);
  EXPECT_EQ(repository().Index()[0].reason, "");
}

TEST_F(RepositoryTest, SettingsThatWereEmptiedCountAsHalfCopied) {
  ASSERT_OK(Load(Scaler(2), "max_batch_size: 3"));
  Write("m.pbtxt", "");
  Settle();
  EXPECT_EQ((*repository().Find("m"))->tensors().max_batch_size, 3);
  fs::remove(folder() / "m.pbtxt");
  Settle();
  EXPECT_EQ((*repository().Find("m"))->tensors().max_batch_size, 32);
}

TEST_F(RepositoryTest, AHalfCopiedVersionLeavesTheLastOneServing) {
  Write("m/1/model.onnx", Scaler(2));
  repository();
  fs::create_directory(folder() / "m/2");
  Settle();
  EXPECT_EQ(Factor(), 2);
  Write("m/2/model.onnx", Scaler(3));
  Settle();
  EXPECT_EQ((Floats{Factor(), Factor("m", "1")}), (Floats{3, 0}));
}

TEST_F(RepositoryTest, WatchesExternalData) {
  Write("m.onnx", ExternalScaler("weights.bin"));
  EXPECT_EQ(Factor(), 0);
  for (const float factor : {2, 3}) {
    Write("weights.bin", {reinterpret_cast<const char*>(&factor), sizeof(factor)});
    Settle();
    EXPECT_EQ(Factor(), factor);
  }
}

// As Kubernetes updates a volume.
TEST_F(RepositoryTest, FollowsASwappedSymlink) {
  Write("..a/m/1/model.onnx", Scaler(2));
  Write("..b/m/1/model.onnx", Scaler(3));
  fs::create_directory_symlink("..a", folder() / "..data");
  fs::create_directory_symlink("..data/m", folder() / "m");
  EXPECT_EQ(Factor(), 2);
  fs::remove(folder() / "..data");
  fs::create_directory_symlink("..b", folder() / "..data");
  Settle();
  EXPECT_EQ(Factor(), 3);
}

// As Hugging Face's cache keeps a snapshot: each file is a link to a blob with another name.
TEST_F(RepositoryTest, ReadsAHubCacheAndNamesItsBrokenLinks) {
  const float factor = 2;
  const std::map<std::string, std::string> files = {
      {"model.onnx", ExternalScaler("model.data")},
      {"model.data", std::string(reinterpret_cast<const char*>(&factor), sizeof(factor))},
      {"config.pbtxt", "label_filename: 'labels.txt'"},
      {"labels.txt", "a\nb\nc\nd\n"}};
  fs::create_directories(folder() / ".hub/snapshots/main");
  for (const auto& [name, bytes] : files) {
    Write(".hub/blobs/of-" + name, bytes);
    fs::create_symlink("../../blobs/of-" + name, folder() / ".hub/snapshots/main" / name);
  }
  fs::create_directory_symlink(".hub/snapshots/main", folder() / "m");
  EXPECT_EQ(Factor(), 2);

  for (const std::string name : {"model.onnx", "config.pbtxt", "labels.txt"}) {
    fs::remove(folder() / ".hub/blobs" / ("of-" + name));
    EXPECT_TRUE(Says(repository().Load("m"), absl::StrCat(name, " is a symlink to ../../blobs/of-",
                                                          name, ", which does not exist")));
    Write(".hub/blobs/of-" + name, files.at(name));
  }
  fs::create_directory_symlink("elsewhere", folder() / "m/2");
  EXPECT_TRUE(Says(repository().Load("m"), "2 is a symlink to elsewhere"));
  fs::remove_all(folder() / ".hub");
  EXPECT_TRUE(Says(repository().Load("m"), "m is a symlink to .hub/snapshots/main"));
  EXPECT_EQ(Factor(), 2);
}

TEST_F(RepositoryTest, NeverMixesTheFilesOfTwoSnapshots) {
  for (const float factor : {2, 3}) {
    const std::string name = std::to_string(static_cast<int>(factor));
    Write(".." + name + "/m.onnx", ExternalScaler("m.data"));
    Write(".." + name + "/m.data", {reinterpret_cast<const char*>(&factor), sizeof(factor)});
    Write(".." + name + "/m.pbtxt", "label_filename: 'm.txt' max_batch_size: " + name);
    Write(".." + name + "/m.txt", name);
  }
  fs::create_directory_symlink("..2", folder() / "..data");
  for (const std::string name : {"m.onnx", "m.data", "m.pbtxt", "m.txt"}) {
    fs::create_symlink("..data/" + name, folder() / name);
  }
  repository();

  // One swap at a time, at any point of a load. Each makes new files, as Kubernetes does.
  for (int round = 0; round < 200; ++round) {
    const std::string next = "..round" + std::to_string(round);
    fs::copy(folder() / (round % 2 == 0 ? "..3" : "..2"), folder() / next);
    fs::create_directory_symlink(next, folder() / "..next");
    {
      const std::jthread swapper([&] {
        std::this_thread::sleep_for(std::chrono::microseconds(round % 50 * 4));
        fs::rename(folder() / "..next", folder() / "..data");
      });
      repository().Load("m").IgnoreError();
    }
    const std::string size = std::to_string((*repository().Find("m"))->tensors().max_batch_size);
    ASSERT_EQ(Infer({.inputs = Ones().inputs, .outputs = {{"y", 1}}}).strings("y"),
              Strings{absl::StrCat(size, ".000000:0:", size)});
  }
}

TEST_F(RepositoryTest, ABrokenVersionKeepsNoRemovedOnes) {
  Write("m/config.pbtxt", "version_policy { all {} }");
  Write("m/1/model.onnx", "broken");
  for (const int version : {2, 3, 4}) {
    Write(absl::StrCat("m/", version, "/model.onnx"), Scaler(version));
    EXPECT_FALSE(repository().Load("m").ok());
    EXPECT_EQ(repository().Describe("m")->versions, std::vector<int64_t>{version});
    fs::remove_all(folder() / "m" / std::to_string(version));
  }
}

TEST_F(RepositoryTest, AReasonIsOneLineOfText) {
  Write("café.onnx", Onnx("(float[2, 2] x) => (float y) { z = Hardmax(x) y = Det(z) }"));
  const std::string reason = repository().Index()[0].reason;
  EXPECT_TRUE(absl::StrContains(reason, "Hardmax") && absl::StrContains(reason, "Det")) << reason;
  EXPECT_FALSE(absl::StrContains(reason, '\n')) << reason;
  EXPECT_TRUE(Says(repository().Find("café").status(), "'café'", StatusCode::kUnavailable));

  Write("m.onnx", absl::StrReplaceAll(Onnx("(float[4] cafe) => (float[4] y) { y = Relu(cafe) }"),
                                      {{"cafe", "caf\xE9"}}));
  EXPECT_TRUE(Says(repository().Load("m"), R"('caf\xe9' is not UTF-8)"));
}

TEST_F(RepositoryTest, AThousandReloadsLeaveMemoryFlat) {
  const std::string network = FixedHead(Head(300, 6, {}));
  const auto heap_after = [&](int reloads) {
    for (int reload = 0; reload < reloads; ++reload) {
      EXPECT_EQ(Load(network, "preset: 'yolo26'"), absl::OkStatus());
      EXPECT_FALSE(Load(network, "preset: 'yolo26' detect { keypoints: 3 }").ok());
    }
    const struct mallinfo heap = mallinfo();
    return int64_t{heap.uordblks} + heap.hblkhd;
  };
  const int64_t before = heap_after(50);
  EXPECT_LT(heap_after(1000) - before, 32'000);
}

TEST_F(RepositoryTest, AnUnloadedModelFinishesItsJobsAndIsThenFreed) {
  ASSERT_OK(Load(Scaler(2), ""));
  const std::weak_ptr<const models::Model> model = *repository().Find("m");
  const std::unique_ptr<Job> job = *NewJob(Ones());
  ASSERT_OK(repository().Unload("m"));
  EXPECT_TRUE(model.expired());
  EXPECT_EQ(RunTogether({&job, 1})[0].numbers("y")[0], 2);

  Write("m.onnx", Scaler(3));
  Settle();
  EXPECT_TRUE(Says(repository().Find("m").status(), "unloaded", StatusCode::kUnavailable));
  ASSERT_OK(repository().Load("m"));
  EXPECT_EQ(Factor(), 3);
}

TEST_F(RepositoryTest, ReloadsUnderLoadWithoutFailingARequest) {
  ASSERT_OK(Load(Scaler(1), ""));
  repository().Watch(std::chrono::milliseconds(1));
  std::jthread client([&](const std::stop_token& stop) {
    for (float last = 1; !stop.stop_requested(); std::this_thread::yield()) {
      const float factor = Factor();
      EXPECT_GE(factor, std::exchange(last, factor));
    }
  });
  for (int factor = 2; factor < 12; ++factor) {
    Write("m.onnx", Scaler(factor));
    while (Factor() < factor) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

TEST_F(RepositoryTest, ChecksAFileWithItsSettings) {
  Write("m/1/model.onnx", Scaler(2));
  Write("m/config.pbtxt", "model_warmup [{ name: 'zeros' }]");
  const auto report = models::CheckModel(folder() / "m/1/model.onnx", SharedBackends(), options_);
  ASSERT_OK(report.status());
  for (const char* words : {"can be served", "x FP32 [-1, 4]", "model_warmup", "mul"}) {
    EXPECT_TRUE(absl::StrContainsIgnoreCase(*report, words)) << words << " in " << *report;
  }
  EXPECT_FALSE(models::CheckModel(folder() / "absent.onnx", SharedBackends(), options_).ok());
}

}  // namespace
}  // namespace convlane::test
