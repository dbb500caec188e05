#include "server/core/admission.h"

#include <gmock/gmock.h>

#include <deque>
#include <map>
#include <vector>

namespace convlane::core {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;

class AdmissionTest : public testing::Test {
 protected:
  absl::Status Admit(int connection, int64_t bytes = 0) {
    auto& account = accounts_[connection];
    if (account == nullptr) account = std::make_shared<Admission::Account>();
    absl::Status status = tickets_.emplace_back(admission_, account).Admit(bytes);
    if (!status.ok()) tickets_.pop_back();
    return status;
  }
  int AdmitAll(int connection, int64_t bytes) {
    int count = 0;
    while (Admit(connection, bytes).ok()) ++count;
    return count;
  }

  Admission admission_{{.requests = 16, .bytes = 1000, .unsent_bytes = 600}};
  std::map<int, std::shared_ptr<Admission::Account>> accounts_;
  std::deque<Admission::Ticket> tickets_;
};

TEST_F(AdmissionTest, EachConnectionLeavesRoomForTheNext) {
  EXPECT_THAT((std::vector{AdmitAll(1, 0), AdmitAll(2, 0), AdmitAll(3, 0), AdmitAll(4, 0),
                           AdmitAll(5, 0), AdmitAll(6, 0)}),
              ElementsAre(8, 4, 2, 1, 1, 0));
  EXPECT_THAT(Admit(6).message(), HasSubstr("--max-requests"));
  tickets_.clear();
  EXPECT_EQ(admission_.usage().requests, 0);
  EXPECT_EQ(AdmitAll(6, 0), 8);
}

TEST_F(AdmissionTest, BytesAreBoundedWithResults) {
  EXPECT_EQ(AdmitAll(1, 200), 3);
  EXPECT_THAT(Admit(2, 401).message(), HasSubstr("--max-admitted"));
  ASSERT_TRUE(Admit(2, 100).ok());
  EXPECT_EQ(tickets_.back().Reserve(301).code(), StatusCode::kResourceExhausted);
  EXPECT_TRUE(tickets_.back().Reserve(300).ok());
  EXPECT_EQ(admission_.usage().bytes, 1000);
}

TEST_F(AdmissionTest, NewConnectionsCannotPileUpUnreadReplies) {
  for (int connection = 0; connection < 100; ++connection) {
    ASSERT_TRUE(Admit(connection).ok());
    if (tickets_.back().Reserve(500).ok()) {
      tickets_.back().HoldReply(500);
    } else {
      tickets_.pop_back();
    }
  }
  EXPECT_EQ(admission_.usage().unsent_bytes, 1000);
  ASSERT_TRUE(Admit(100).ok());
  EXPECT_THAT(tickets_.back().Reserve(201).message(), HasSubstr("--max-unsent is 200"));
  EXPECT_TRUE(tickets_.back().Reserve(200).ok());
}

TEST_F(AdmissionTest, UnreadRepliesCountAgainstTheirOwnConnection) {
  for (int connection = 0; connection < 100; ++connection) {
    ASSERT_TRUE(Admit(connection, 900).ok());
    tickets_.back().HoldReply(301);
    EXPECT_THAT(Admit(connection).message(), HasSubstr("--max-unsent"));
  }
  EXPECT_EQ(AdmitAll(100, 0), 8);
  tickets_.pop_front();
  EXPECT_TRUE(Admit(0).ok());
  tickets_.clear();
  EXPECT_EQ(admission_.usage().unsent_bytes, 0);
}

}  // namespace
}  // namespace convlane::core
