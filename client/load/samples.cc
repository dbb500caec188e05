#include "client/load/samples.h"

#include <algorithm>
#include <random>
#include <type_traits>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace convlane::load {

absl::StatusOr<Tensor> SampleFrame(int64_t height, int64_t width) {
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(DType::kUint8, {height, width, 3}));
  Tensor frame(type);
  std::minstd_rand random;
  auto next = frame.mutable_values<uint8_t>().begin();
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const int64_t base = 40 + 50 * ((x / 97 + y / 61) % 2) + random() % 6;
      for (const int64_t shade : {120 * x / width, 120 * y / height, 120 - 120 * x / width}) {
        *next++ = base + shade;
      }
    }
  }
  return frame;
}

Tensor SampleTensor(const TensorType& type) {
  Tensor tensor(type);
  std::minstd_rand random;
  VisitDType(type.dtype(), [&]<class T>(T) {
    std::ranges::generate(tensor.mutable_values<T>(), [&] {
      if constexpr (!std::is_integral_v<T>) return static_cast<T>(random() % 256 / 255.0F);
      return std::is_unsigned_v<T> ? static_cast<T>(random()) : T{};
    });
  });
  return tensor;
}

absl::StatusOr<client::NamedTensor> SampleInput(client::TensorInfo input) {
  if (input.shape.size() > 1 && input.shape[0] < 0) input.shape[0] = 1;
  if (std::ranges::any_of(input.shape, [](int64_t size) { return size < 0; })) {
    return absl::InvalidArgumentError(absl::StrCat("the input ", ToString(input),
                                                   " has no fixed size; give --shape ", input.name,
                                                   "=SIZE,SIZE,..."));
  }
  if (input.datatype == "BYTES") {
    return absl::InvalidArgumentError(absl::StrCat("cannot make up the input ", ToString(input)));
  }
  // Zero has the same bytes in every type of one size.
  const bool wide = absl::EndsWith(input.datatype, "64");
  const bool narrow = absl::EndsWith(input.datatype, "16");
  const std::optional<DType> dtype = client::ParseDType(input.datatype);
  const DType same_size = wide ? DType::kInt64 : narrow ? DType::kUint16 : DType::kInt32;
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(dtype.value_or(same_size), input.shape));
  Tensor raw = SampleTensor(type);
  if (!dtype) std::ranges::fill(raw.mutable_bytes(), std::byte{});
  return client::NamedTensor{std::move(input), raw};
}

}  // namespace convlane::load
