#include "kernels/ops/tensor.h"

#include <algorithm>
#include <array>
#include <functional>
#include <new>
#include <numeric>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/formulas.h"

namespace convlane {
namespace {

constexpr std::align_val_t kAlignment{64};

template <class To>
std::vector<To> Converted(const Tensor& tensor) {
  return VisitDType(tensor.dtype(), [&]<class From>(From) {
    std::vector<To> result(tensor.type().elements());
    std::ranges::transform(tensor.values<From>(), result.begin(), [](From value) {
      if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
        return Saturate<To>(static_cast<float>(value), /*toward_zero=*/true);
      } else {
        return static_cast<To>(value);
      }
    });
    return result;
  });
}

}  // namespace

std::string_view ToString(DType dtype) {
  constexpr std::array kNames = {"FP32", "FP16",  "UINT8", "UINT16",
                                 "INT8", "INT32", "INT64", "BOOL"};
  return kNames[static_cast<int>(dtype)];
}

std::string ToString(const Dims& dims) { return absl::StrCat("[", absl::StrJoin(dims, ", "), "]"); }

std::string ToString(const TensorType& type) {
  return absl::StrCat(ToString(type.dtype()), " ", ToString(type.shape()));
}

int64_t Product(std::span<const int64_t> dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>());
}

absl::StatusOr<TensorType> TensorType::Make(DType dtype, Dims shape) {
  if (shape.size() > kMaxRank) {
    return absl::InvalidArgumentError(
        absl::StrCat("the shape has ", shape.size(), " axes; the limit is ", kMaxRank));
  }
  int64_t elements = 1;
  for (const int64_t size : shape) {
    if (size < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("the shape ", ToString(shape), " has a negative size"));
    }
    // A 0 counts as 1, so that no product of the other sizes can overflow either.
    if (__builtin_mul_overflow(elements, std::max<int64_t>(size, 1), &elements) ||
        elements > kMaxElements) {
      return absl::InvalidArgumentError(absl::StrCat("the shape ", ToString(shape),
                                                     " has more than ", kMaxElements, " elements"));
    }
  }
  return TensorType(dtype, std::move(shape));
}

Tensor::Tensor(TensorType type)
    : type_(std::move(type)),
      data_(static_cast<std::byte*>(::operator new(type_.bytes(), kAlignment)),
            [](std::byte* data) { ::operator delete(data, kAlignment); }) {}

absl::StatusOr<Tensor> Tensor::FromBytes(TensorType type, std::span<const std::byte> bytes) {
  if (std::ssize(bytes) != type.bytes()) {
    return absl::InvalidArgumentError(absl::StrCat("the data has ", bytes.size(), " bytes; ",
                                                   ToString(type), " needs ", type.bytes()));
  }
  Tensor tensor(std::move(type));
  std::ranges::copy(bytes, tensor.data_.get());
  return tensor;
}

Tensor Tensor::Floats(Dims shape, std::span<const float> values) {
  return FromBytes(TensorType::Make(DType::kFloat32, std::move(shape)).value(),
                   std::as_bytes(values))
      .value();
}

Tensor Tensor::Ints(Dims shape, std::span<const int64_t> values) {
  return FromBytes(TensorType::Make(DType::kInt64, std::move(shape)).value(), std::as_bytes(values))
      .value();
}

Tensor Tensor::Reshaped(Dims shape) const {
  CHECK_EQ(Product(shape), type_.elements());
  return {TensorType::Make(dtype(), std::move(shape)).value(), data_};
}

std::vector<float> Tensor::ToFloats() const { return Converted<float>(*this); }
std::vector<int64_t> Tensor::ToInts() const { return Converted<int64_t>(*this); }

}  // namespace convlane
