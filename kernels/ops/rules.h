// All that a primitive must say about itself.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/primitive.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/traits.h"
#include "kernels/ops/window.h"

namespace convlane {

using Inputs = std::span<const TensorType>;
using Wanted = std::optional<DType>;  // The element type that the first result should have.
using Results = absl::StatusOr<std::vector<TensorType>>;

// The members are references, so that leaving one out does not compile. op.h has their meanings.
template <class Primitive>
struct Rules {
  Results (&check)(const Primitive&, Inputs, Wanted);
  Traits (&traits)(const Primitive&);
  int64_t (&operations)(const Primitive&, Inputs);
  std::string (&describe)(const Primitive&);
  // Take the fields by a structured binding, which stops compiling when one is added.
  void (&append_key)(const Primitive&, std::string&);
  // Adds 1 to each field that names an axis.
  void (&shift_axes)(Primitive&);
};

// The commonest answers.
template <class Primitive>
int64_t NoArithmetic(const Primitive&, Inputs) {
  return 0;
}
template <class Primitive>
int64_t OneForEachElement(const Primitive&, Inputs inputs) {
  return inputs[0].elements();
}
template <class Primitive>
void NoFields(const Primitive&, std::string&) {
  static_assert(std::is_empty_v<Primitive>);
}
template <class Primitive>
void NoAxisFields(Primitive&) {}

// For counting operations: products that saturate at INT64_MAX.
inline int64_t Times(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

inline int64_t Volume(const Windows& windows, int (Window::*size)() const) {
  int64_t volume = 1;
  for (const Window& window : windows) volume = Times(volume, (window.*size)());
  return volume;
}

}  // namespace convlane
