// What a program should give, worked out in double precision with no code of any back end's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/ops/program.h"

namespace convlane::oracle {

// The true value, and how far from it a result may be that keeps to op.h.
struct Estimate {
  double value = 0;
  double tolerance = 0;
};

// What one step leaves in one operand.
struct Prediction {
  struct Point {
    int64_t offset = 0;  // In elements from the buffer's start.
    Estimate estimate;
  };

  Operand operand;
  std::vector<Point> points;  // Every element, or an even sample.
};

// Predicts what is written to the program's output buffers. `buffers` holds the inputs, by buffer
// index. A step that no other reads is sampled if it has more than `most_operations`.
// Integers are exact up to 2^53. The primitives on frames and boxes are left to their own tests.
std::vector<Prediction> Predict(const Program& program, std::span<const std::byte* const> buffers,
                                int64_t most_operations);

// Empty if the operand's `buffer` is as predicted; else the count of mismatches and the first few.
// Elements outside a sample must be finite.
std::string Mismatches(const Prediction& prediction, const std::byte* buffer);

}  // namespace convlane::oracle
