#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "kernels/backend/memory_pool.h"
#include "server/transport/sockets/endpoint.h"
#include "server/transport/sockets/poller.h"

namespace convlane::sockets {
namespace {

using grpc_event_engine::experimental::Slice;
using grpc_event_engine::experimental::SliceBuffer;
using testing::ElementsAre;

constexpr int64_t kPage = 4096;

std::shared_ptr<MemoryPool> NewPool(std::vector<std::byte>& memory) {
  return std::make_shared<MemoryPool>(std::shared_ptr<std::byte>(memory.data(), [](auto*) {}),
                                      memory.size());
}

TEST(MemoryPoolTest, JoinsWhatComesBackInAnyOrder) {
  std::vector<std::byte> memory(4 * kPage);
  const auto pool = NewPool(memory);
  std::array order = {0, 1, 2, 3};
  do {
    std::array<std::shared_ptr<std::byte>, 4> pieces;
    for (int i = 0; i < 4; ++i) {
      pieces[i] = pool->Take(kPage - i);
      ASSERT_EQ(pieces[i].get(), &memory[i * kPage]);
    }
    EXPECT_EQ(pool->Take(1), nullptr);
    for (const int i : order) {
      EXPECT_EQ(pool->Take(4 * kPage), nullptr);
      pieces[i] = nullptr;
    }
    EXPECT_NE(pool->Take(4 * kPage), nullptr);
  } while (std::ranges::next_permutation(order).found);
}

std::string Counting(size_t size) {
  std::string bytes(size, 0);
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(i % 251);
  return bytes;
}

class EndpointTest : public testing::Test {
 protected:
  EndpointTest() {
    std::array<int, 2> ends = {};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    ours_ = Open(ends[0]);
    theirs_ = Open(ends[1]);
  }

  std::unique_ptr<EventEngine::Endpoint> Open(int descriptor) {
    const std::shared_ptr<Socket> socket = poller_.Adopt(descriptor);
    return NewEndpoint(socket, peers_->Add("test", socket, nullptr), closer_);
  }

  std::future<absl::Status> StartRead(int64_t expected_bytes) {
    std::promise<absl::Status> done;
    std::future<absl::Status> outcome = done.get_future();
    EventEngine::Endpoint::ReadArgs arguments;
    arguments.set_read_hint_bytes(expected_bytes);
    EXPECT_FALSE(ours_->Read(
        [done = std::move(done)](absl::Status status) mutable {
          done.set_value(std::move(status));
        },
        &incoming_, arguments));
    return outcome;
  }

  std::future<absl::Status> StartWrite(const std::string& bytes) {
    // More pieces than one system call takes.
    for (size_t at = 0; at < bytes.size(); at += 100) {
      outgoing_.Append(Slice::FromCopiedString(bytes.substr(at, 100)));
    }
    const auto done = std::make_shared<std::promise<absl::Status>>();
    std::future<absl::Status> outcome = done->get_future();
    const auto finish = [done](absl::Status status) { done->set_value(std::move(status)); };
    if (theirs_->Write(finish, &outgoing_, {})) finish(absl::OkStatus());
    return outcome;
  }

  // Sends an HTTP/2 frame's worth, and reads it as gRPC would. Returns how much came into the pool.
  size_t SendFrame(size_t size) {
    const std::string sent = Counting(size);
    std::future<absl::Status> written = StartWrite(sent);
    std::string received;
    size_t pooled = 0;
    while (received.size() < size && StartRead(size - received.size()).get().ok()) {
      const Slice& slice = kept_.emplace_back(incoming_.TakeFirst());
      received += slice.as_string_view();
      const auto* data = reinterpret_cast<const std::byte*>(slice.data());
      if (data >= memory_.data() && data <= &memory_.back()) pooled += slice.size();
    }
    EXPECT_EQ(written.get(), absl::OkStatus());
    EXPECT_TRUE(received == sent) << size;
    return pooled;
  }

  std::vector<std::byte> memory_ = std::vector<std::byte>(4 << 20);
  std::shared_ptr<Peers> peers_ = std::make_shared<Peers>(NewPool(memory_), memory_.size());
  SliceBuffer incoming_;
  SliceBuffer outgoing_;
  std::vector<Slice> kept_;
  Poller poller_{2};
  std::shared_ptr<Closer> closer_ = std::make_shared<Closer>();
  std::unique_ptr<EventEngine::Endpoint> ours_;
  std::unique_ptr<EventEngine::Endpoint> theirs_;
};

TEST_F(EndpointTest, OnlyLargeFramesGoToThePool) {
  EXPECT_EQ(SendFrame(9), 0);
  EXPECT_EQ(SendFrame(16'384), 0);
  EXPECT_EQ(SendFrame(3'000'001), 3'000'001);
  EXPECT_EQ(SendFrame(9), 0);
}

TEST_F(EndpointTest, OneConnectionLeavesAQuarterOfThePoolAndLosesNothing) {
  EXPECT_EQ(SendFrame(2 << 20), 2 << 20);
  EXPECT_EQ(SendFrame(1 << 20), 1 << 20);
  EXPECT_EQ(SendFrame(1 << 20), 0);
  EXPECT_NE(peers_->Add("other", {}, nullptr)->TakeFromPool(512 << 10), nullptr);
  kept_.clear();
  EXPECT_EQ(SendFrame(1 << 20), 1 << 20);
}

TEST_F(EndpointTest, BuffersCountAgainstTheirPeerUntilReleased) {
  const std::shared_ptr<Peer> peer = peers_->Find("unix:1");
  SendFrame(1 << 20);
  SendFrame(20'000);
  EXPECT_EQ(peer->buffers().pooled_bytes, 1 << 20);
  EXPECT_GE(peer->buffers().heap_bytes, 20'000);
  EXPECT_EQ(peers_->buffers().heap_bytes, peer->buffers().heap_bytes);
  kept_.clear();
  EXPECT_EQ(peers_->buffers().heap_bytes + peers_->buffers().pooled_bytes, 0);
}

TEST_F(EndpointTest, APeerThatIsCutOffIsReadNoMore) {
  ASSERT_EQ(StartWrite("unread").get(), absl::OkStatus());
  peers_->Find("unix:1")->CutOff();
  EXPECT_EQ(StartRead(9).get().code(), absl::StatusCode::kCancelled);
  EXPECT_EQ(peers_->Open().size(), 1);
}

TEST_F(EndpointTest, ClosingEndsWhatWaitsOnBothSides) {
  std::future<absl::Status> read = StartRead(9);
  ours_ = nullptr;
  EXPECT_EQ(read.get().code(), absl::StatusCode::kCancelled);
  closer_->WaitForAll();
  EXPECT_EQ(StartWrite("late").get().code(), absl::StatusCode::kUnavailable);
}

TEST_F(EndpointTest, AWriteThatNobodyReadsEndsWithItsEndpoint) {
  std::future<absl::Status> written = StartWrite(Counting(2 << 20));
  theirs_ = nullptr;
  EXPECT_FALSE(written.get().ok());
  absl::Status status;
  while (status.ok()) status = StartRead(9).get();
  EXPECT_EQ(status.code(), absl::StatusCode::kUnavailable);
}

TEST(PollerTest, ATaskThatMayBlockRunsAfterAllOthers) {
  EXPECT_FALSE(Poller::RunLast([] {}));
  std::array<int, 2> ends = {};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  std::vector<int> order;
  std::promise<void> done;
  Poller poller(2);
  const auto socket = poller.Adopt(ends[0]);
  socket->WhenWritable([&] {
    EXPECT_TRUE(Poller::RunLast([&] {
      order.push_back(3);
      done.set_value();
    }));
    EXPECT_FALSE(Poller::RunLast([] {}));
    Poller::RunNext([&] {
      order.push_back(1);
      Poller::RunNext([&] { order.push_back(2); });
    });
  });
  done.get_future().wait();
  EXPECT_THAT(order, ElementsAre(1, 2, 3));
  close(ends[1]);
}

}  // namespace
}  // namespace convlane::sockets
