// The parts of server/transport/grpc that need no network. tests/e2e drives the rest.
#include <gmock/gmock.h>

#include <random>
#include <string>
#include <vector>

#include "server/transport/grpc/stream.h"
#include "server/transport/grpc/wire.h"
#include "text/quoted.h"

namespace convlane::rpc {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

absl::Cord InPieces(const std::string& bytes, size_t piece) {
  absl::Cord cord;
  for (size_t at = 0; at < bytes.size(); at += piece) {
    cord.Append(absl::MakeCordFromExternal(std::string_view(bytes).substr(at, piece), [] {}));
  }
  return cord;
}

TEST(WireTest, LiftsFieldsWhereverThePiecesEnd) {
  const std::string large(5000, 'x');
  // A varint, a fixed64, a fixed32, and a varint with the number that is lifted.
  const std::string others = "\x08\xAC\x02"s +
                             "\x11"
                             "12345678" +
                             "\x1D"
                             "1234" +
                             "\x38\x01";
  absl::Cord message(others);
  AppendField(message, 7, absl::Cord(large));
  AppendField(message, 2, absl::Cord("kept"));
  AppendField(message, 7, absl::Cord());
  const std::string bytes(message);

  for (const size_t piece : {600, 1021, 5021, 100'000}) {
    SplitMessage split = Split(InPieces(bytes, piece), {7}).value();
    EXPECT_THAT(split.lifted[7], ElementsAre(large, ""));
    EXPECT_EQ(split.rest, others + "\x12\x04kept");
  }
}

TEST(WireTest, RefusesEveryTruncation) {
  absl::Cord message;
  AppendField(message, 300, absl::Cord(std::string(200, 'x')));
  for (size_t size = 1; size < message.size(); ++size) {
    EXPECT_FALSE(Split(message.Subcord(0, size), {300}).ok()) << size;
  }
}

TEST(WireTest, BoundsTheNumberOfFields) {
  absl::Cord message;
  for (int field = 0; field < kMaxFields; ++field) AppendField(message, 1, absl::Cord());
  EXPECT_TRUE(Split(message, {}).ok());
  AppendField(message, 1, absl::Cord());
  EXPECT_THAT(Split(message, {}).status().message(), HasSubstr("4096 fields"));
}

TEST(WireTest, RandomBytesAreRefusedOrKeptWhole) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string bytes(random() % 12, 0);
    for (char& byte : bytes) byte = static_cast<char>(random() % 4 == 0 ? random() : random() % 19);
    const auto split = Split(absl::Cord(bytes), {});
    if (!split.ok()) continue;
    ++accepted;
    ASSERT_EQ(split->rest, bytes);
  }
  EXPECT_GT(accepted, 1000);
}

TEST(WireTest, TextIsCutBetweenCharacters) {
  EXPECT_EQ(Sendable("caf\xC3\xA9"), "caf\xC3\xA9");
  EXPECT_EQ(Sendable("caf\xE9"), "caf...");
  EXPECT_EQ(Sendable(std::string(1999, 'x') + "\xC3\xA9"), std::string(1999, 'x') + "...");
}

class StreamTest : public testing::Test, Stream::Transport {
 protected:
  struct FakeSession : Session {
    explicit FakeSession(StreamTest& test) : test(test) {}
    void Handle(const absl::Cord&, Respond respond) override {
      test.while_handling_();
      EXPECT_EQ(test.finished_, std::nullopt);
      test.pending_.push_back(std::move(respond));
    }
    void Finish(const absl::Status& status) override { test.finished_ = status.code(); }
    StreamTest& test;
  };

  void Open(int requests, bool errors_end_it = false) {
    stream_ = std::make_shared<Stream>(static_cast<Transport&>(*this),
                                       std::make_unique<FakeSession>(*this), errors_end_it);
    stream_->Start();
    for (int request = 0; request < requests; ++request) Send(absl::Cord("frame"));
  }
  void Send(std::optional<absl::Cord> request) {
    ASSERT_TRUE(std::exchange(reading_, false));
    stream_->OnRead(std::move(request));
  }
  void Answer(int request, absl::Status status = absl::OkStatus()) {
    pending_[request](
        {.status = std::move(status), .message = absl::Cord(std::to_string(request))});
  }
  void Flush() {
    while (std::exchange(writing_, false)) stream_->OnWritten(true);
  }

  void Read() override { EXPECT_FALSE(std::exchange(reading_, true) || ended_); }
  void Write(const absl::Cord& message) override {
    EXPECT_FALSE(std::exchange(writing_, true) || ended_);
    written_.emplace_back(message);
  }
  void End(const absl::Status& status) override {
    EXPECT_FALSE(writing_ || ended_);
    ended_ = status.code();
  }

  std::shared_ptr<Stream> stream_;
  std::vector<Respond> pending_;
  std::vector<std::string> written_;
  bool reading_ = false;
  bool writing_ = false;
  std::optional<absl::StatusCode> ended_;
  std::optional<absl::StatusCode> finished_;
  absl::AnyInvocable<void()> while_handling_ = [] {};
};

TEST_F(StreamTest, AnswersInOrderAndEndsAfterTheLast) {
  Open(3);
  Send(std::nullopt);
  Answer(2);
  Answer(1, absl::InvalidArgumentError("bad frame"));
  EXPECT_THAT(written_, IsEmpty());
  Answer(0);
  EXPECT_EQ(ended_, std::nullopt);
  Flush();
  EXPECT_THAT(written_, ElementsAre("0", "1", "2"));
  EXPECT_EQ(ended_, absl::StatusCode::kOk);
}

TEST_F(StreamTest, StopsReadingUntilRepliesAreRead) {
  Open(Stream::kWindowRequests);
  Answer(0);
  EXPECT_FALSE(reading_);
  Flush();
  EXPECT_TRUE(reading_);
}

TEST_F(StreamTest, TheWindowCountsBytesToo) {
  const std::string megabyte(1 << 20, 0);
  absl::Cord large;
  while (large.size() < Stream::kWindowBytes) large.Append(InPieces(megabyte, megabyte.size()));
  Open(0);
  Send(large);
  EXPECT_FALSE(reading_);
  Answer(0);
  EXPECT_TRUE(reading_);
}

TEST_F(StreamTest, ClosingAnswersWhatWasRead) {
  Open(1);
  stream_->Close(absl::UnavailableError("shutting down"));
  Send(absl::Cord("too late"));
  Answer(0);
  Flush();
  EXPECT_THAT(written_, ElementsAre("0"));
  EXPECT_EQ(pending_.size(), 1);
  EXPECT_EQ(ended_, absl::StatusCode::kUnavailable);
}

TEST_F(StreamTest, ClosingDoesNotOvertakeARequestThatIsBeingTaken) {
  while_handling_ = [this] { stream_->Close(absl::UnavailableError("shutting down")); };
  Open(1);
  EXPECT_EQ(finished_, absl::StatusCode::kUnavailable);
}

TEST_F(StreamTest, ACancelledStreamEndsAfterItsWriteAndIgnoresLateReplies) {
  Open(2);
  Answer(0);
  stream_->Abandon(absl::CancelledError());
  EXPECT_EQ(ended_, std::nullopt);
  Flush();
  EXPECT_EQ(ended_, absl::StatusCode::kCancelled);
  stream_.reset();
  Answer(1);
  EXPECT_THAT(written_, ElementsAre("0"));
}

TEST_F(StreamTest, AnErrorCanEndItButADroppedFrameCannot) {
  Open(3, /*errors_end_it=*/true);
  Answer(2);
  Answer(1, absl::NotFoundError("no such model"));
  Answer(0, absl::AbortedError("dropped"));
  Flush();
  EXPECT_THAT(written_, ElementsAre("0"));
  EXPECT_EQ(ended_, absl::StatusCode::kNotFound);
}

}  // namespace
}  // namespace convlane::rpc
