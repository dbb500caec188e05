// The type of a tensor, and a dense tensor in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/ops/dtype.h"

namespace convlane {

using Half = _Float16;
using Dims = absl::InlinedVector<int64_t, 6>;

inline constexpr int kMaxRank = 8;
// Lets kernels index elements in 32 bits.
inline constexpr int64_t kMaxElements = INT32_MAX;

std::string_view ToString(DType dtype);  // "FP32", "UINT8": the Open Inference Protocol's names.
std::string ToString(const Dims& dims);  // "[1, 3, 224, 224]"
int64_t Product(std::span<const int64_t> dims);

// Calls `visit(T{})` with the C++ type that stores `dtype`.
template <class Visitor>
decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat16:
      return visit(Half{});
    case DType::kUint8:
      return visit(uint8_t{});
    case DType::kUint16:
      return visit(uint16_t{});
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kBool:
      break;
  }
  return visit(bool{});
}

// An element type and a shape within kMaxRank and kMaxElements. A size of 0 is allowed, for ONNX's
// empty constants; no operation takes one.
class TensorType {
 public:
  static absl::StatusOr<TensorType> Make(DType dtype, Dims shape);

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t dim(int axis) const { return shape_[axis]; }
  int64_t elements() const { return Product(shape_); }
  int64_t bytes() const { return elements() * SizeOf(dtype_); }
  TensorType WithDType(DType dtype) const { return {dtype, shape_}; }

  bool operator==(const TensorType&) const = default;

 private:
  TensorType(DType dtype, Dims shape) : dtype_(dtype), shape_(std::move(shape)) {}

  DType dtype_;
  Dims shape_;
};

std::string ToString(const TensorType& type);  // "FP32 [1, 3, 224, 224]"

// Row-major elements in host memory. Copies share the bytes: fill a tensor before sharing it.
class Tensor {
 public:
  explicit Tensor(TensorType type);  // Uninitialised, aligned to 64 bytes.
  // Shares `data`, which holds type.bytes() and is aligned for the element type.
  Tensor(TensorType type, std::shared_ptr<std::byte> data)
      : type_(std::move(type)), data_(std::move(data)) {}
  // Copies `bytes`; refuses a count that does not match the type.
  static absl::StatusOr<Tensor> FromBytes(TensorType type, std::span<const std::byte> bytes);
  // For values whose shape is known to be right.
  static Tensor Floats(Dims shape, std::span<const float> values);
  static Tensor Ints(Dims shape, std::span<const int64_t> values);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype(); }
  const Dims& shape() const { return type_.shape(); }
  Tensor Reshaped(Dims shape) const;  // The same bytes.

  std::span<const std::byte> bytes() const { return {data_.get(), Size<std::byte>()}; }
  std::span<std::byte> mutable_bytes() { return {data_.get(), Size<std::byte>()}; }
  template <class T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(data_.get()), Size<T>()};
  }
  template <class T>
  std::span<T> mutable_values() {
    return {reinterpret_cast<T*>(data_.get()), Size<T>()};
  }

  // The elements of any type, converted.
  std::vector<float> ToFloats() const;
  std::vector<int64_t> ToInts() const;

 private:
  template <class T>
  size_t Size() const {
    return static_cast<size_t>(type_.bytes()) / sizeof(T);
  }

  TensorType type_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace convlane
