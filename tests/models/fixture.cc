#include "tests/models/fixture.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "server/device/lane.h"
#include "server/request/parameters.h"
#include "server/request/tensors.h"

namespace convlane::test {

Reply::Reply(absl::StatusOr<std::vector<models::WireTensor>> outputs) : status_(outputs.status()) {
  if (outputs.ok()) outputs_ = *std::move(outputs);
}

Strings Reply::names() const {
  Strings names;
  for (const models::WireTensor& output : outputs_) names.push_back(output.name);
  return names;
}

Floats Reply::numbers(std::string_view name) const {
  const models::WireTensor output = Output(name);
  const std::string bytes(output.data);
  for (const DType dtype : {DType::kFloat32, DType::kUint8, DType::kInt32, DType::kBool}) {
    if (ToString(dtype) != output.datatype) continue;
    return Tensor::FromBytes(*TensorType::Make(dtype, output.shape),
                             std::as_bytes(std::span(bytes)))
        ->ToFloats();
  }
  return {};
}

Strings Reply::strings(std::string_view name) const {
  const models::WireTensor output = Output(name);
  const std::vector<absl::Cord> elements =
      models::SplitBytes(output, Product(output.shape)).value_or(std::vector<absl::Cord>());
  return {elements.begin(), elements.end()};
}

models::WireTensor Reply::Output(std::string_view name) const {
  const auto found = std::ranges::find(outputs_, name, &models::WireTensor::name);
  if (found != outputs_.end()) return *found;
  ADD_FAILURE() << "no output " << name << "; the status is " << status_;
  return {};
}

models::WireTensor FloatInput(std::string name, Dims shape, const Floats& values) {
  return models::ToWire(std::move(name), DType::kFloat32, std::move(shape), values);
}

models::WireTensor Frame(Dims shape, const std::vector<uint8_t>& pattern) {
  std::vector<uint8_t> bytes(Product(shape));
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = pattern[i % pattern.size()];
  return models::ToWire("frame", DType::kUint8, std::move(shape), bytes);
}

models::WireTensor Files(const Strings& files) {
  return models::ToWire("frame", {std::ssize(files)}, files);
}

testing::AssertionResult Near(const Floats& actual, const Floats& expected, float tolerance) {
  const auto near = [&](float a, float b) { return std::abs(a - b) <= tolerance; };
  if (std::ranges::equal(actual, expected, near)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "got " << testing::PrintToString(actual) << ", expected "
                                     << testing::PrintToString(expected);
}

testing::AssertionResult Says(const absl::Status& status, std::string_view words,
                              absl::StatusCode code) {
  if (status.code() == code && absl::StrContains(status.message(), words)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "got " << status << "; expected " << code << ": " << words;
}

engine::Backends& SharedBackends() {
  // Never destroyed, for CUDA may shut down first.
  static auto& backends = *new engine::Backends();
  return backends;
}

bool Job::needs_preparing() const {
  return stage_.ok() && (stage_->runner == nullptr || runner().unit() != device::Unit::kCompute);
}

absl::Status Job::Prepare() {
  while (needs_preparing()) {
    if (stage_->runner != nullptr) {
      RunBatch({{this}});
    } else {
      stage_ = stage_->next();
    }
  }
  return stage_.status();
}

void Job::RunBatch(std::span<Job* const> jobs) {
  std::vector<device::BatchEntry*> batch;
  for (const Job* job : jobs) {
    CHECK_EQ(&job->runner(), &jobs[0]->runner());
    batch.push_back(job->stage_->entry);
  }
  thread_local std::map<Device*, device::Lane> lanes;
  Device& device = jobs[0]->job_->backend().device();
  if (!lanes.contains(&device)) lanes.try_emplace(&device, 0, device, *device.NewQueue());
  const absl::Status status = jobs[0]->runner().Run(batch, lanes.at(&device));
  for (Job* job : jobs) {
    absl::Status& outcome = job->stage_->entry->status;
    outcome.Update(status);
    job->stage_ = outcome.ok() ? job->stage_->next() : outcome;
  }
}

void FolderTest::SetUp() {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  std::string pattern = std::filesystem::temp_directory_path() / "convlane-models-XXXXXX";
  ASSERT_NE(mkdtemp(pattern.data()), nullptr);
  folder_ = pattern;
}

void FolderTest::TearDown() { std::filesystem::remove_all(folder_); }

void FolderTest::Write(const std::filesystem::path& name, std::string_view bytes) const {
  std::filesystem::create_directories((folder_ / name).parent_path());
  // A new file, for two writes in one clock tick could leave the same stamp.
  const std::filesystem::path draft = folder_ / ".draft";
  std::ofstream(draft, std::ios::binary) << bytes;
  std::filesystem::rename(draft, folder_ / name);
}

absl::Status FolderTest::Load(std::string_view onnx, std::string_view settings) {
  repository();
  Write("m.onnx", onnx);
  Write("m.pbtxt", settings);
  return repository().Load("m");
}

models::Repository& FolderTest::repository() {
  if (!repository_)
    repository_ =
        *models::Repository::Open(folder_, context_.emplace(SharedBackends(), options_), decoders_);
  return *repository_;
}

void FolderTest::Settle() {
  repository().Refresh();
  repository().Refresh();
}

absl::StatusOr<std::unique_ptr<Job>> FolderTest::NewJob(models::Request request,
                                                        std::string_view name,
                                                        std::string_view version) {
  ASSIGN_OR_RETURN(const models::ModelHandle model, repository().Find(name, version));
  if (const auto backend = models::ParameterReader(request.parameters).Text("backend")) {
    ASSIGN_OR_RETURN(request.backend, SharedBackends().Get(*backend));
  }
  ASSIGN_OR_RETURN(std::unique_ptr<models::InferJob> made, model->NewJob(std::move(request)));
  auto job = std::make_unique<Job>(std::move(made));
  RETURN_IF_ERROR(job->Prepare());
  return job;
}

std::vector<Reply> FolderTest::RunTogether(std::span<const std::unique_ptr<Job>> jobs) const {
  std::vector<Job*> batch;
  for (const auto& job : jobs) batch.push_back(job.get());
  Job::RunBatch(batch);
  std::vector<Reply> replies;
  for (Job* job : batch) replies.push_back(job->TakeReply());
  return replies;
}

Reply FolderTest::Infer(models::Request request, std::string_view name, std::string_view version) {
  const auto job = NewJob(std::move(request), name, version);
  return job.ok() ? RunTogether({&*job, 1})[0] : Reply(job.status());
}

Reply FolderTest::Infer(models::WireTensor input, models::Parameters parameters) {
  return Infer({.inputs = {std::move(input)}, .parameters = std::move(parameters)});
}

void BackendFolderTest::SetUp() {
  FolderTest::SetUp();
  options_.backend = GetParam();
  const absl::Status status = SharedBackends().Get(GetParam()).status();
  if (absl::IsUnavailable(status)) GTEST_SKIP() << status.message();
  ASSERT_OK(status);
}

}  // namespace convlane::test
