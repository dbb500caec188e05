#include "server/schedule/transfer.h"

#include <gtest/gtest.h>

#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/schedule/copy_crew.h"
#include "tests/schedule/fake_queue.h"

namespace convlane::schedule {
namespace {

class FakeGpu : public Device {
 public:
  std::string name() const override { return "fake"; }
  bool is_host() const override { return false; }
  absl::StatusOr<MemoryUse> memory_use() const override { return MemoryUse{}; }
  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    return Memory(new std::byte[bytes], std::default_delete<std::byte[]>());
  }
  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override { return Allocate(bytes); }
  absl::StatusOr<std::unique_ptr<Queue>> NewQueue() override {
    return std::make_unique<FakeQueue>();
  }
  bool IsPinned(const void* address) const override { return address == pinned; }

  const void* pinned = nullptr;
};

absl::Cord Counting(size_t size) {
  std::vector<uint32_t> counting(size / 4 + 1);
  std::iota(counting.begin(), counting.end(), size);
  const std::string_view bytes(reinterpret_cast<char*>(counting.data()), size);
  absl::Cord pieces;
  for (size_t at = 0; at < size; at += 65'521) pieces.Append(std::string(bytes.substr(at, 65'521)));
  return pieces;
}

TEST(CopyCrewTest, CopiesAllAndNoMoreAtAnyAlignment) {
  CopyCrew crew(3);
  for (size_t guard = 1; guard < 100; ++guard) {
    const absl::Cord from = Counting(65'521 * (guard % 20) + guard);
    std::string to(from.size() + 2 * guard, '-');
    crew.Copy(from, reinterpret_cast<std::byte*>(&to[guard]));
    const std::string dashes(guard, '-');
    ASSERT_TRUE(to == absl::StrCat(dashes, std::string(from), dashes)) << guard;
  }
}

TEST(TransferTest, BytesSurviveAtEverySize) {
  FakeGpu gpu;
  FakeQueue queue;
  Transfer transfer = Transfer::Make(gpu, queue).value();
  for (const size_t size : {1, 2 << 20, (2 << 20) + 1, 19'000'003}) {
    const absl::Cord pieces = Counting(size);
    std::string device(size, 0);
    std::string back(size, 0);
    auto* address = reinterpret_cast<std::byte*>(device.data());
    ASSERT_TRUE(transfer.Upload(pieces, address).ok());
    ASSERT_TRUE(transfer.Download(address, std::as_writable_bytes(std::span(back))).ok());
    EXPECT_TRUE(pieces == back) << size;
  }
}

TEST(TransferTest, PinnedBytesAreReadWhereTheyLieAndKeptUntilThen) {
  FakeGpu gpu;
  FakeQueue queue;
  Transfer transfer = Transfer::Make(gpu, queue).value();
  std::string pinned(100'000, 'a');
  gpu.pinned = pinned.data();
  bool released = false;
  absl::Cord frame("head");
  frame.Append(absl::MakeCordFromExternal(pinned, [&] { released = true; }));
  frame.Append("tail");
  std::string device(frame.size(), 0);
  auto* address = reinterpret_cast<std::byte*>(device.data());
  ASSERT_TRUE(transfer.Upload(frame, address).ok());
  frame.Clear();
  EXPECT_FALSE(released);

  pinned.back() = 'b';  // A copy would miss this.
  std::string back(device.size(), 0);
  ASSERT_TRUE(transfer.Download(address, std::as_writable_bytes(std::span(back))).ok());
  EXPECT_TRUE(back == absl::StrCat("head", pinned, "tail"));
  EXPECT_TRUE(released);
}

}  // namespace
}  // namespace convlane::schedule
