// The series about streams of pictures.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace prometheus {
class Counter;
class Registry;
}  // namespace prometheus

namespace convlane::metrics {

// Why a model did not run on a packet or a frame.
enum class Skip : uint8_t { kRate, kOverload, kNoPicture, kDamaged };
inline constexpr std::array<std::string_view, 4> kSkipNames = {"rate", "overload", "no_picture",
                                                               "damaged"};

inline std::string_view NameOf(Skip reason) { return kSkipNames[static_cast<int>(reason)]; }

// Thread-safe.
class Video {
 public:
  explicit Video(prometheus::Registry& registry);

  void AddPacket();
  void AddDecodingTime(double micros);
  void AddSkip(Skip reason);

 private:
  prometheus::Counter* packets_;
  prometheus::Counter* decoding_seconds_;
  std::array<prometheus::Counter*, kSkipNames.size()> skips_;
};

}  // namespace convlane::metrics
