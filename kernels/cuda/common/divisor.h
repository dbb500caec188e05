// Division by a run-time constant as a multiply and a shift.
#pragma once

#include <bit>
#include <cstdint>

namespace convlane::cuda {

// Exact for dividends below 2^31.
class Divisor {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  constexpr Divisor() = default;
  constexpr explicit Divisor(int64_t value)
      : value_(static_cast<int>(value)),
        shift_(std::bit_width(static_cast<uint32_t>(value - 1))),
        multiplier_(static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32) / value + 1)) {}

  constexpr int value() const { return value_; }
  constexpr int Quotient(int dividend) const {
    const auto n = static_cast<uint32_t>(dividend);
    return static_cast<int>((static_cast<uint32_t>(uint64_t{n} * multiplier_ >> 32) + n) >> shift_);
  }
  constexpr Result Divide(int dividend) const {
    const int quotient = Quotient(dividend);
    return {quotient, dividend - quotient * value_};
  }

 private:
  int value_ = 1;
  int shift_ = 0;
  uint32_t multiplier_ = 1;
};

}  // namespace convlane::cuda
