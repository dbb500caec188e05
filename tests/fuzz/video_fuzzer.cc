// A stream's packets, from their headers through libavcodec to turned pixels. The first byte names
// the codec, and "PACKET" stands between packets.
#include <set>
#include <string_view>

#include "absl/log/check.h"
#include "absl/strings/str_split.h"
#include "media/video/player.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace video = convlane::video;
  if (size == 0) return 0;
  const auto codec = static_cast<video::Codec>(data[0] & 1);
  auto decoder = video::OpenHostDecoder(codec, /*is_live=*/size % 2 == 0, [](int64_t bytes) {
    return bytes < 8 << 20 ? absl::OkStatus() : absl::ResourceExhaustedError("too large");
  });
  CHECK_OK(decoder.status());
  video::Player player(codec, *std::move(decoder));

  std::set<int64_t> unanswered;
  const auto take = [&](const video::Player::Results& results) {
    for (const video::Player::Result& result : results) {
      CHECK_EQ(unanswered.erase(result.tag), 1);
      if (result.picture == nullptr || result.is_damaged) continue;
      const auto pixels = result.picture->Read(static_cast<int>(result.tag % 4));
      CHECK_OK(pixels.status());
      CHECK_EQ(pixels->data.size(), pixels->format.bytes());
    }
    CHECK_LE(unanswered.size(), video::Player::kMaxHeldPackets);
  };
  const std::string_view packets(reinterpret_cast<const char*>(data + 1), size - 1);
  for (int64_t tag = 0; const std::string_view packet : absl::StrSplit(packets, "PACKET")) {
    unanswered.insert(++tag);
    const auto results = player.Play(packet, tag, /*follows_loss=*/tag == data[0] >> 1);
    if (!results.ok()) return 0;
    take(*results);
  }
  take(player.Drain());
  CHECK(unanswered.empty());
  return 0;
}
