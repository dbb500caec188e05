// A model folder to write files into, and requests run the way that an executor would run them.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/repository/repository.h"

namespace convlane::test {

using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

class Reply {
 public:
  explicit Reply(absl::StatusOr<std::vector<models::WireTensor>> outputs);

  const absl::Status& status() const { return status_; }
  Strings names() const;
  // These fail the test if the request failed, or has no such output.
  Dims shape(std::string_view name) const { return Output(name).shape; }
  Floats numbers(std::string_view name) const;  // Of any numeric type.
  Strings strings(std::string_view name) const;

 private:
  models::WireTensor Output(std::string_view name) const;

  absl::Status status_;
  std::vector<models::WireTensor> outputs_;
};

models::WireTensor FloatInput(std::string name, Dims shape, const Floats& values);
// UINT8, filled by repeating `pattern`.
models::WireTensor Frame(Dims shape, const std::vector<uint8_t>& pattern);
models::WireTensor Files(const Strings& files);

testing::AssertionResult Near(const Floats& actual, const Floats& expected,
                              float tolerance = 1e-3F);
testing::AssertionResult Says(const absl::Status& status, std::string_view words,
                              absl::StatusCode code = absl::StatusCode::kInvalidArgument);

engine::Backends& SharedBackends();

// A job that a test takes through its stages, on the test's own thread.
class Job {
 public:
  explicit Job(std::unique_ptr<models::InferJob> job)
      : job_(std::move(job)), stage_(job_->Start()) {}

  bool needs_preparing() const;
  absl::Status Prepare();  // Runs the stages that come before its network.
  device::Runner& runner() const { return *stage_->runner; }

  // Their next stages, as one batch.
  static void RunBatch(std::span<Job* const> jobs);
  Reply TakeReply() { return Reply(stage_.ok() ? Outputs(job_->TakeOutputs()) : stage_.status()); }

 private:
  using Outputs = absl::StatusOr<std::vector<models::WireTensor>>;

  std::unique_ptr<models::InferJob> job_;
  absl::StatusOr<device::Stage> stage_;
};

// On the CPU.
class FolderTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  const std::filesystem::path& folder() const { return folder_; }
  void Write(const std::filesystem::path& name, std::string_view bytes) const;
  // Writes m.onnx and m.pbtxt, and loads them.
  absl::Status Load(std::string_view onnx, std::string_view settings);
  models::Repository& repository();  // Opens the folder on first use.
  void Settle();                     // Refreshes until changed files are taken up.

  absl::StatusOr<std::unique_ptr<Job>> NewJob(models::Request request, std::string_view name = "m",
                                              std::string_view version = "");
  // As one batch. Any thread may call it.
  std::vector<Reply> RunTogether(std::span<const std::unique_ptr<Job>> jobs) const;
  Reply Infer(models::Request request, std::string_view name = "m", std::string_view version = "");
  Reply Infer(models::WireTensor input, models::Parameters parameters = {});

  device::Context::Options options_ = {.backend = "cpu"};

 private:
  std::filesystem::path folder_;
  std::optional<device::Context> context_;
  models::Decoders decoders_;
  std::unique_ptr<models::Repository> repository_;
};

// On each back end that is present.
class BackendFolderTest : public FolderTest, public testing::WithParamInterface<std::string_view> {
 protected:
  void SetUp() override;
};

}  // namespace convlane::test

// NOLINTBEGIN(bugprone-macro-parentheses): a name cannot have them.
#define CONVLANE_MODEL_SUITE(Suite)                                                            \
  using Suite = ::convlane::test::BackendFolderTest;                                           \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(::convlane::engine::Backends::kNames), \
                           [](const auto& info) { return std::string(info.param); })
// NOLINTEND(bugprone-macro-parentheses)

#define ASSERT_OK(expression) ASSERT_EQ((expression), absl::OkStatus())
