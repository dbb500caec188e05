#include "server/device/transfer.h"

#include <gtest/gtest.h>

#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/device/parallel_copy.h"
#include "tests/device/fake_gpu.h"

namespace convlane::device {
namespace {

absl::Cord Counting(size_t size) {
  std::vector<uint32_t> counting(size / 4 + 1);
  std::iota(counting.begin(), counting.end(), size);
  const std::string_view bytes(reinterpret_cast<char*>(counting.data()), size);
  absl::Cord pieces;
  for (size_t at = 0; at < size; at += 65'521) pieces.Append(std::string(bytes.substr(at, 65'521)));
  return pieces;
}

Transfer::Result Into(std::string& to, const std::byte* from) {
  return {from, std::as_writable_bytes(std::span(to))};
}

TEST(ParallelCopyTest, CopiesAllAndNoMoreAtAnyAlignment) {
  ThreadPool helpers(3, std::chrono::microseconds(20));
  for (size_t guard = 1; guard < 100; ++guard) {
    const absl::Cord from = Counting(65'521 * (guard % 20) + guard);
    std::string to(from.size() + 2 * guard, '-');
    ParallelCopy(from, reinterpret_cast<std::byte*>(&to[guard]), helpers);
    const std::string dashes(guard, '-');
    ASSERT_TRUE(to == absl::StrCat(dashes, std::string(from), dashes)) << guard;
  }
}

TEST(TransferTest, BytesSurviveAtEverySize) {
  FakeGpu gpu;
  FakeQueue queue;
  Transfer transfer(gpu, queue);
  for (const size_t size : {1, 2 << 20, (2 << 20) + 1, 19'000'003}) {
    const absl::Cord pieces = Counting(size);
    std::string device(size, 0);
    std::string back(size, 0);
    auto* address = reinterpret_cast<std::byte*>(device.data());
    ASSERT_TRUE(transfer.Upload(pieces, address).ok());
    ASSERT_TRUE(transfer.Download({{Into(back, address)}}).ok());
    EXPECT_TRUE(pieces == back) << size;
  }
}

TEST(TransferTest, PinnedBytesAreReadWhereTheyLieAndKeptUntilThen) {
  FakeGpu gpu;
  FakeQueue queue;
  Transfer transfer(gpu, queue);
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
  ASSERT_TRUE(transfer.Download({{Into(back, address)}}).ok());
  EXPECT_TRUE(back == absl::StrCat("head", pinned, "tail"));
  EXPECT_TRUE(released);
}

TEST(TransferTest, ResultsShareAWaitAndNeighboursACopy) {
  FakeGpu gpu;
  FakeQueue queue;
  Transfer transfer(gpu, queue);
  const std::string device(Counting(5'000'000));
  const auto* address = reinterpret_cast<const std::byte*>(device.data());
  for (const size_t size : {100, 1'500'000}) {
    std::vector<std::string> parts = {std::string(size, 0), "", std::string(size, 0), "."};
    ASSERT_TRUE(transfer
                    .Download({{Into(parts[0], address), Into(parts[1], address + size),
                                Into(parts[2], address + size), Into(parts[3], address + 4)}})
                    .ok());
    EXPECT_TRUE(parts[0] + parts[2] + parts[3] == device.substr(0, 2 * size) + device[4]);
    if (size > 100) continue;
    EXPECT_EQ(queue.waits, 1);
    EXPECT_EQ(queue.copies, 2);
  }
}

TEST(TransferTest, APlacedFrameOutlastsLaterOnes) {
  FakeGpu gpu;
  FakeQueue queue;
  Transfer transfer(gpu, queue);
  std::vector<Memory> kept;
  for (size_t size = 400'000; size < 400'020; ++size) {
    kept.push_back(transfer.Place(Counting(size)).value());
    const Memory passing = transfer.Place(Counting(size / 2)).value();
    ASSERT_TRUE(transfer.Download({}).ok());
  }
  for (size_t size = 400'000; const Memory& frame : kept) {
    EXPECT_TRUE(Counting(size) == std::string_view(reinterpret_cast<char*>(frame.get()), size));
    ++size;
  }
}

}  // namespace
}  // namespace convlane::device
