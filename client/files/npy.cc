#include "client/files/npy.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/ops/arithmetic.h"

namespace convlane {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// The elements as a file holds them.
struct Stored {
  const std::byte* data = nullptr;
  bool big_endian = false;
  bool fortran_order = false;
};

template <class To, class From>
absl::Status CheckFits(From value) {
  if constexpr (std::is_same_v<From, uint64_t>) {
    if (std::in_range<To>(value)) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("uint64 is read as INT64, and the value ", value, " is above 2^63 - 1"));
  } else if constexpr (sizeof(From) > sizeof(To)) {
    if (std::isinf(value) || !std::isinf(static_cast<To>(value))) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrFormat(
        "wider floats are read as FP32, and the value %g does not fit FP32", value));
  } else {
    return absl::OkStatus();
  }
}

template <class From, class To = From>
absl::Status Load(const Stored& stored, Tensor& tensor) {
  const std::span<To> values = tensor.mutable_values<To>();
  if (std::is_same_v<From, To> && !stored.big_endian && !stored.fortran_order) {
    std::copy_n(stored.data, values.size_bytes(), tensor.mutable_bytes().data());
    return absl::OkStatus();
  }
  const Dims shape = stored.fortran_order ? tensor.shape() : Dims{std::ssize(values)};
  Dims strides(shape.size(), 1);
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    strides[axis] = strides[axis - 1] * shape[axis - 1];
  }
  Dims index(shape.size(), 0);
  int64_t offset = 0;
  for (To& result : values) {
    std::array<std::byte, sizeof(From)> bytes;
    std::copy_n(stored.data + offset * sizeof(From), sizeof(From), bytes.begin());
    if (stored.big_endian) std::ranges::reverse(bytes);
    From value;
    std::memcpy(&value, bytes.data(), sizeof(From));
    RETURN_IF_ERROR(CheckFits<To>(value));
    result = static_cast<To>(value);
    for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= shape[axis] * strides[axis];
      index[axis] = 0;
    }
  }
  return absl::OkStatus();
}

struct ElementType {
  std::string_view code;  // NumPy's, without the byte order.
  int bytes;
  DType dtype;
  absl::Status (*load)(const Stored&, Tensor&);
};

// The first row with a DType is the one that it is written as.
constexpr auto kElementTypes = std::to_array<ElementType>({
    {"f4", 4, DType::kFloat32, Load<float>},
    {"f2", 2, DType::kFloat16, Load<Half>},
    {"u1", 1, DType::kUint8, Load<uint8_t>},
    {"u2", 2, DType::kUint16, Load<uint16_t>},
    {"i1", 1, DType::kInt8, Load<int8_t>},
    {"i4", 4, DType::kInt32, Load<int32_t>},
    {"i8", 8, DType::kInt64, Load<int64_t>},
    {"b1", 1, DType::kBool, Load<uint8_t, bool>},
    {"i2", 2, DType::kInt64, Load<int16_t, int64_t>},
    {"u4", 4, DType::kInt64, Load<uint32_t, int64_t>},
    {"u8", 8, DType::kInt64, Load<uint64_t, int64_t>},
    {"f8", 8, DType::kFloat32, Load<double, float>},
    {"f16", 16, DType::kFloat32, Load<long double, float>},
});

absl::Status Damaged(std::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat("the .npy header ", what));
}

// The header is a Python dictionary. Gives it from the start of a key's value.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  return colon == std::string_view::npos
             ? std::string_view()
             : absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

absl::StatusOr<Dims> ParseShape(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) return Damaged("has no shape");
  Dims shape;
  for (const std::string_view size :
       absl::StrSplit(text.substr(1, end - 1), ',', absl::SkipWhitespace())) {
    // Python 2 wrote "3L".
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"), &shape.emplace_back())) {
      return Damaged("has a size that is not a 64-bit integer");
    }
  }
  return shape;
}

// `descr` starts like '<f4'.
absl::StatusOr<ElementType> ParseElementType(std::string_view descr) {
  if (descr.starts_with('[')) {
    return absl::InvalidArgumentError("the array holds records; it must hold real numbers");
  }
  const size_t end = descr.empty() ? std::string_view::npos : descr.find(descr[0], 2);
  if (end == std::string_view::npos) return Damaged("has no element type");
  const std::string_view code = descr.substr(2, end - 2);
  const auto* type = std::ranges::find(kElementTypes, code, &ElementType::code);
  if (type != kElementTypes.end()) return *type;
  return absl::InvalidArgumentError(absl::StrCat("the array's type is \"",
                                                 absl::CHexEscape(code.substr(0, 16)),
                                                 "\"; it must hold real numbers"));
}

std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

bool IsNpy(std::span<const std::byte> file) { return AsText(file).starts_with(kMagic); }

absl::StatusOr<Tensor> ParseNpy(std::span<const std::byte> file) {
  if (!IsNpy(file)) return absl::InvalidArgumentError("it is not a .npy file");
  // The magic, two bytes of version, then the header's length: 2 bytes, or 4 from version 2.
  if (file.size() < 12) return Damaged("is cut short");
  const int version = static_cast<int>(file[6]);
  if (version < 1 || version > 3)
    return Damaged(absl::StrCat("has version ", version, ", not 1-3"));
  const size_t header_start = version == 1 ? 10 : 12;
  size_t header_size = 0;
  std::memcpy(&header_size, &file[8], header_start - 8);
  if (header_size > file.size() - header_start) return Damaged("is cut short");
  const std::string_view header = AsText(file.subspan(header_start, header_size));
  const std::span data = file.subspan(header_start + header_size);

  const std::string_view descr = ValueOf(header, "descr");
  ASSIGN_OR_RETURN(const ElementType element, ParseElementType(descr));
  ASSIGN_OR_RETURN(const Dims shape, ParseShape(ValueOf(header, "shape")));
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(element.dtype, shape));
  const std::string_view fortran_order = ValueOf(header, "fortran_order");
  if (!fortran_order.starts_with("True") && !fortran_order.starts_with("False")) {
    return Damaged("has no fortran_order");
  }
  if (std::ssize(data) != type.elements() * element.bytes) {
    return absl::InvalidArgumentError(absl::StrCat("the array has ", data.size(),
                                                   " bytes; its shape ", ToString(shape), " needs ",
                                                   type.elements() * element.bytes));
  }
  Tensor tensor(type);
  RETURN_IF_ERROR(element.load({.data = data.data(),
                                .big_endian = descr[1] == '>',
                                .fortran_order = fortran_order.starts_with("True")},
                               tensor));
  return tensor;
}

std::string NpyHeader(const TensorType& type) {
  const ElementType& element = *std::ranges::find(kElementTypes, type.dtype(), &ElementType::dtype);
  std::string header =
      absl::StrCat("{'descr': '", element.bytes == 1 ? "|" : "<", element.code,
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(type.shape(), ", "),
                   type.rank() == 1 ? "," : "", "), }");
  constexpr size_t kPreamble = 10;
  header.resize(RoundUp(kPreamble + header.size() + 1, 64) - kPreamble, ' ');
  header.back() = '\n';
  const std::string version_and_size = {1, 0, static_cast<char>(header.size() % 256),
                                        static_cast<char>(header.size() / 256)};
  return absl::StrCat(kMagic, version_and_size, header);
}

}  // namespace convlane
