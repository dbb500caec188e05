// Seeded random numbers that are the same with every standard library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>

namespace convlane::test {

// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }
  // Both ends included.
  int64_t Int(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(Next() % static_cast<uint64_t>(high - low + 1));
  }
  float Real(float low, float high) {
    return low + (high - low) * (static_cast<float>(static_cast<int>(Next() >> 40)) * 0x1p-24F);
  }
  bool OneIn(int count) { return Int(1, count) == 1; }
  template <class Range = std::initializer_list<int64_t>>
  auto Pick(const Range& choices) {
    return *(std::begin(choices) + Int(0, std::ssize(choices) - 1));
  }

 private:
  uint64_t state_;
};

}  // namespace convlane::test
