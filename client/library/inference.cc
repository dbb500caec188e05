#include "client/library/inference.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace convlane::client {
namespace {

absl::Status Malformed(const TensorInfo& info) {
  return absl::DataLossError(absl::StrCat("the reply's ", ToString(info), " has the wrong size"));
}

// An output whose size is a multiple of `count`, and not zero unless that is.
absl::StatusOr<Tensor> Column(const InferReply& reply, std::string_view name, int64_t count) {
  ASSIGN_OR_RETURN(const NamedTensor output, reply.Output(name));
  ASSIGN_OR_RETURN(Tensor tensor, output.ToTensor());
  const int64_t elements = tensor.type().elements();
  if (count > 0 && (elements == 0 || elements % count != 0)) return Malformed(output);
  return tensor;
}

absl::Status AddBoxes(const InferReply& reply, std::vector<Finding>& all) {
  ASSIGN_OR_RETURN(const Tensor boxes, Column(reply, "boxes", 4 * std::ssize(all)));
  const std::vector<float> corners = boxes.ToFloats();
  for (size_t i = 0; i < all.size(); ++i) {
    std::copy_n(&corners[4 * i], 4, all[i].box.emplace().begin());
  }
  if (all.empty() || !reply.Output("keypoints").ok()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Tensor keypoints, Column(reply, "keypoints", std::ssize(all)));
  const Dims& shape = keypoints.shape();
  if (shape.size() != 3 || shape[0] != std::ssize(all) || shape[2] < 2) {
    return Malformed(*reply.Output("keypoints"));
  }
  const std::vector<float> values = keypoints.ToFloats();
  auto next = values.begin();
  for (Finding& finding : all) {
    for (int64_t point = 0; point < shape[1]; ++point, next += shape[2]) {
      finding.keypoints.emplace_back(next, next + shape[2]);
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<DType> ParseDType(std::string_view datatype) {
  for (int i = 0; i <= static_cast<int>(DType::kBool); ++i) {
    if (convlane::ToString(static_cast<DType>(i)) == datatype) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::string ToString(const TensorInfo& info) {
  return absl::StrCat(info.name, " ", info.datatype, " ", convlane::ToString(info.shape));
}

std::string ToString(const std::vector<TensorInfo>& infos) {
  return absl::StrJoin(infos, " and ",
                       [](std::string* text, const TensorInfo& info) { *text += ToString(info); });
}

NamedTensor NamedTensor::Of(std::string name, const Tensor& tensor) {
  return {{std::move(name), std::string(convlane::ToString(tensor.dtype())), tensor.shape()},
          tensor};
}

NamedTensor NamedTensor::Frame(const Tensor& frame) { return Of("frame", frame); }

absl::StatusOr<Tensor> NamedTensor::ToTensor() const {
  const std::optional<DType> dtype = ParseDType(datatype);
  if (!dtype) {
    return absl::UnimplementedError(absl::StrCat("a Tensor cannot hold ", ToString(*this)));
  }
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(*dtype, shape));
  if (type.bytes() != raw.type().bytes()) return Malformed(*this);
  const auto owner = std::make_shared<Tensor>(raw);
  return Tensor(type, std::shared_ptr<std::byte>(owner, owner->mutable_bytes().data()));
}

absl::StatusOr<std::vector<std::string>> NamedTensor::ToStrings() const {
  std::vector<std::string> strings;
  for (std::span rest = raw.bytes(); !rest.empty();) {
    uint32_t size = 0;
    if (rest.size() < sizeof size) return Malformed(*this);
    std::memcpy(&size, rest.data(), sizeof size);
    rest = rest.subspan(sizeof size);
    if (rest.size() < size) return Malformed(*this);
    strings.emplace_back(reinterpret_cast<const char*>(rest.data()), size);
    rest = rest.subspan(size);
  }
  return strings;
}

absl::StatusOr<NamedTensor> InferReply::Output(std::string_view name) const {
  const auto found = std::ranges::find(outputs, name, &NamedTensor::name);
  if (found != outputs.end()) return *found;
  return absl::NotFoundError(absl::StrCat("the reply has no output \"", name, "\""));
}

absl::StatusOr<std::vector<Findings>> ReadFindings(const InferReply& reply) {
  ASSIGN_OR_RETURN(const NamedTensor label_output, reply.Output("labels"));
  ASSIGN_OR_RETURN(const std::vector<std::string> labels, label_output.ToStrings());
  ASSIGN_OR_RETURN(const Tensor score_output, Column(reply, "scores", std::ssize(labels)));
  ASSIGN_OR_RETURN(const Tensor class_output, Column(reply, "classes", std::ssize(labels)));
  const std::vector<float> scores = score_output.ToFloats();
  const std::vector<int64_t> classes = class_output.ToInts();
  std::vector<Finding> all;
  for (size_t i = 0; i < labels.size(); ++i) all.push_back({classes[i], labels[i], scores[i]});

  std::vector<int64_t> counts = {std::ssize(all)};
  std::vector<int64_t> truncated;
  if (reply.Output("boxes").ok()) {
    RETURN_IF_ERROR(AddBoxes(reply, all));
    ASSIGN_OR_RETURN(const Tensor count_output, Column(reply, "counts", 1));
    counts = count_output.ToInts();
    ASSIGN_OR_RETURN(const Tensor flags, Column(reply, "truncated", std::ssize(counts)));
    truncated = flags.ToInts();
  } else if (const Dims& shape = score_output.shape(); shape.size() == 2 && !all.empty()) {
    counts.assign(shape[0], shape[1]);
  }
  truncated.resize(counts.size());

  std::vector<Findings> frames;
  auto next = all.begin();
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] < 0 || counts[i] > all.end() - next) return Malformed(label_output);
    frames.push_back({{next, next + counts[i]}, truncated[i] != 0});
    next += counts[i];
  }
  return frames;
}

}  // namespace convlane::client
