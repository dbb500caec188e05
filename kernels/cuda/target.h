// What kernels are chosen for. Plain data, so that a machine with no GPU can test every choice.
#pragma once

#include <cstdint>

namespace convlane::cuda {

// The fastest kind of convolution kernel that may be used. Shapes it cannot take go to the next.
enum class ConvPath : uint8_t { kWgmma, kMma, kSimt };

struct Target {
  // Of the code that runs, which is below the GPU's own when the driver compiled older PTX:
  // 75, 80, 86, 89, 90, 100, 120.
  int capability = 90;
  int multiprocessors = 132;
  int shared_bytes_per_block = 227 * 1024;
  int64_t l2_bytes = int64_t{50} << 20;
  ConvPath conv_path = ConvPath::kWgmma;
  // How many of a convolution's best-ranked kernels a plan may time.
  int conv_choices = 10;
};

inline bool HasWgmma(const Target& target) {
  return target.conv_path == ConvPath::kWgmma && target.capability == 90;
}

}  // namespace convlane::cuda
