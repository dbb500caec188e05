#include "client/library/named_tensor.h"

#include <cstring>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace convlane::client {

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

absl::Status WrongSize(const TensorInfo& output) {
  return absl::DataLossError(absl::StrCat("the reply's ", ToString(output), " has the wrong size"));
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
  if (type.bytes() != raw.type().bytes()) return WrongSize(*this);
  const auto owner = std::make_shared<Tensor>(raw);
  return Tensor(type, std::shared_ptr<std::byte>(owner, owner->mutable_bytes().data()));
}

absl::StatusOr<std::vector<std::string>> NamedTensor::ToStrings() const {
  std::vector<std::string> strings;
  for (std::span rest = raw.bytes(); !rest.empty();) {
    uint32_t size = 0;
    if (rest.size() < sizeof size) return WrongSize(*this);
    std::memcpy(&size, rest.data(), sizeof size);
    rest = rest.subspan(sizeof size);
    if (rest.size() < size) return WrongSize(*this);
    strings.emplace_back(reinterpret_cast<const char*>(rest.data()), size);
    rest = rest.subspan(size);
  }
  return strings;
}

}  // namespace convlane::client
