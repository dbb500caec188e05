#include "media/picture/jpeg_data.h"

#include <immintrin.h>

#include <array>
#include <bit>
#include <cstring>

namespace convlane {

int TakeCodedData(std::span<const uint8_t>& rest, uint8_t*& to) {
  const uint8_t* from = rest.data();
  const uint8_t* const end = from + rest.size();
  uint8_t* next = to;
  for (;; from += 2) {
    for (size_t run = sizeof(__m256i); run == sizeof(__m256i) && end - from >= run;) {
      const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(next), bytes);
      const uint32_t found = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1)));
      if (found != 0) run = std::countr_zero(found);
      from += run;
      next += run;
    }
    while (from < end && *from != 0xFF) *next++ = *from++;
    if (end - from < 2 || from[1] != 0) break;
    *next++ = 0xFF;
  }
  to = next;
  const bool has_marker = end - from >= 2;
  rest = {has_marker ? from + 2 : end, end};
  return has_marker ? from[1] : 0;
}

bool HasZeroedStretch(std::span<const uint8_t> data) {
  static constexpr std::array<uint8_t, 32> kZeros = {};
  return memmem(data.data(), data.size(), kZeros.data(), kZeros.size()) != nullptr;
}

}  // namespace convlane
