// A value of the file, and how the graph holds it where its type is one that graphs lack.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/onnx/builder.h"

namespace convlane::onnx {

// How far an FP32 may be from the DOUBLE that it stands for.
struct Rounding {
  enum class Error : uint8_t {
    kNone,
    kRelative,  // A few units in its own last place.
    kAbsolute,  // A few in the last place of terms that may have cancelled.
  };

  Error error = Error::kNone;
  // If it comes from integers and constants alone: the binary places of its exact value, if few.
  bool is_from_integers = true;
  std::optional<int> places;
  // Integers behind it that may have lost digits. So far they were only scaled, which is harmless.
  std::vector<Value> wide_integers;
  std::vector<Value> quotient_of;  // Two INT64s, if it is just their quotient.
};

// An axis whose size depends on values. The tensor is stored at the most that it can be, and its
// elements from `count` on are arbitrary.
struct CountedAxis {
  int axis = 0;
  Value count{};           // An INT64 scalar.
  int64_t when_empty = 0;  // The count if nothing at all is selected.
  // A BOOL scalar: whether a limit has dropped elements that would follow the counted ones.
  std::optional<Value> is_cut;
};

inline constexpr std::string_view kTooManyBoxes =
    "NonMaxSuppression has over 4096 boxes of a class above its score threshold, or would keep "
    "over "
    "1024 of them; export the model with a higher threshold";

// For a value that follows from counts alone: constants for what it is if nothing is selected, and
// if all is.
struct Extremes {
  Value when_empty{};
  Value when_full{};
};

struct Operand {
  enum class Form : uint8_t {
    kItself,
    kInt16,          // As INT32.
    kKnownDouble,    // As a constant INT64 of the same bits.
    kWholeDouble,    // As INT64.
    kRoundedDouble,  // As FP32.
  };

  Value value{};
  Form form = Form::kItself;
  Rounding rounding;
  std::optional<CountedAxis> counted;
  std::optional<Extremes> extremes;

  bool is_double() const { return form >= Form::kKnownDouble; }
};

// Nothing for an input that is left out, or an output that is not wanted.
using Operands = std::vector<std::optional<Operand>>;

// Lowers the node on its operands' values, whatever they stand for. Results are of Form::kItself.
using LowerAsIs = absl::FunctionRef<absl::StatusOr<Operands>(const Operands&)>;

// Whether `op` is one of the words of `ops`.
bool IsOneOf(std::string_view op, std::string_view ops);
// Whether each element of its result is one of an input's.
bool OnlyMoves(std::string_view op);
bool Compares(std::string_view op);

}  // namespace convlane::onnx
