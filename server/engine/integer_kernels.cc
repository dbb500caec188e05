#include "server/engine/integer_kernels.h"

#include "kernels/cpu/integer_conv.h"

namespace convlane::engine {

int IntegerWeightBits(const Backend& backend) {
  return backend.name() == "cpu" ? cpu::IntegerWeightBits() : 0;
}

}  // namespace convlane::engine
