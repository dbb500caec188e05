// Two views share a byte if some climb from the lowest byte of one meets some descent from the
// highest byte of the other: if their strides, each taken a bounded number of times, can sum to the
// distance between those two bytes.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "absl/container/inlined_vector.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/program.h"

namespace convlane {
namespace {

// Slices of one buffer are settled within a few tries; the general problem is NP-complete.
constexpr int kMaxTries = 4096;

struct Term {
  int64_t stride_bytes = 0;
  int64_t most = 0;  // It is taken 0 to `most` times.
};
using Terms = absl::InlinedVector<Term, 2 * kMaxRank + 2>;

struct Extent {
  int64_t lowest_byte = 0;
  int64_t highest_byte = 0;
};

Extent ExtentOf(const View& view) {
  const int size = SizeOf(view.dtype);
  Extent extent{.lowest_byte = view.offset * size, .highest_byte = view.offset * size + size - 1};
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size;
    (reach < 0 ? extent.lowest_byte : extent.highest_byte) += reach;
  }
  return extent;
}

// By rising stride, with those joined that together step evenly.
Terms TermsOf(const View& a, const View& b) {
  Terms terms;
  for (const View* view : {&a, &b}) {
    const int size = SizeOf(view->dtype);
    terms.push_back({.stride_bytes = 1, .most = size - 1});
    for (int axis = 0; axis < view->rank(); ++axis) {
      terms.push_back(
          {.stride_bytes = std::abs(view->strides[axis]) * size, .most = view->shape[axis] - 1});
    }
  }
  std::ranges::sort(terms, {}, &Term::stride_bytes);
  Terms joined;
  for (const Term& term : terms) {
    if (term.stride_bytes == 0 || term.most == 0) continue;
    if (!joined.empty() && term.stride_bytes % joined.back().stride_bytes == 0) {
      const int64_t ratio = term.stride_bytes / joined.back().stride_bytes;
      if (ratio <= joined.back().most + 1) {
        joined.back().most += ratio * term.most;
        continue;
      }
    }
    joined.push_back(term);
  }
  return joined;
}

// Also true once `tries_left` runs out.
bool MaySumTo(std::span<const Term> terms, int64_t sum, int& tries_left) {
  if (terms.empty()) return sum == 0;
  if (--tries_left < 0) return true;
  const Term& largest = terms.back();
  const std::span<const Term> rest = terms.first(terms.size() - 1);
  int64_t reach_of_rest = 0;
  int64_t divisor = largest.stride_bytes;
  for (const Term& term : rest) {
    reach_of_rest += term.stride_bytes * term.most;
    divisor = std::gcd(divisor, term.stride_bytes);
  }
  if (sum % divisor != 0) return false;
  const int64_t least = CeilDiv(std::max<int64_t>(sum - reach_of_rest, 0), largest.stride_bytes);
  const int64_t most = std::min(largest.most, sum / largest.stride_bytes);
  for (int64_t times = least; times <= most; ++times) {
    if (MaySumTo(rest, sum - times * largest.stride_bytes, tries_left)) return true;
  }
  return false;
}

}  // namespace

bool MayOverlap(const Operand& a, const Operand& b) {
  if (a.buffer != b.buffer) return false;
  const Extent first = ExtentOf(a.view);
  const Extent second = ExtentOf(b.view);
  if (first.highest_byte < second.lowest_byte || second.highest_byte < first.lowest_byte) {
    return false;
  }
  int tries_left = kMaxTries;
  return MaySumTo(TermsOf(a.view, b.view), second.highest_byte - first.lowest_byte, tries_left);
}

}  // namespace convlane
