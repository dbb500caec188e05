// What tests/e2e/shared_memory cannot see from outside, or cannot time.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "server/transport/shared_memory/shared_tensors.h"
#include "server/transport/sockets/local_user.h"

namespace convlane::shm {
namespace {

using testing::HasSubstr;

constexpr int64_t kLarge = 2 << 20;

class SharedMemoryTest : public testing::Test {
 protected:
  SharedMemoryTest() {
    call_.account = std::make_shared<core::Admission::Account>();
    call_.local_user = getuid();
    EXPECT_EQ(ftruncate(object_, kLarge), 0);
    EXPECT_EQ(Register(), absl::OkStatus());
  }
  ~SharedMemoryTest() override {
    close(object_);
    shm_unlink(key_.c_str());
  }

  absl::Status Register() {
    inference::SystemSharedMemoryRegisterRequest request;
    request.set_name("region");
    request.set_key(key_);
    request.set_byte_size(kLarge);
    inference::SystemSharedMemoryRegisterResponse response;
    return regions_.Answer(call_, request, response);
  }

  absl::StatusOr<absl::Cord> Read(std::string datatype, Dims shape, int64_t bytes = kLarge) {
    models::Parameters given = {{"shared_memory_region", "region"},
                                {"shared_memory_byte_size", bytes}};
    models::WireTensor input{"x", std::move(datatype), std::move(shape)};
    absl::Status status = tensors_.ReadInput(given, input).status();
    if (!status.ok()) return status;
    return input.data;
  }

  void Write(char first) const { ASSERT_EQ(pwrite(object_, &first, 1, 0), 1); }

  const std::string key_ = absl::StrCat("/convlane-test-", getpid());
  const int object_ = shm_open(key_.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  core::Admission admission_{{.bytes = 5 * kLarge}};
  core::Call call_;
  Regions regions_{{.is_on = true, .max_bytes = kLarge}};
  SharedTensors tensors_{regions_, admission_, call_};
};

TEST_F(SharedMemoryTest, OnlyLargePixelsAndTensorsAreReadInPlace) {
  Write('a');
  const absl::Cord pixels = Read("UINT8", {1024, 2048}).value();
  const absl::Cord tensor = Read("FP32", {kLarge / 4}).value();
  const absl::Cord file = Read("UINT8", {kLarge}).value();
  const absl::Cord files = Read("BYTES", {1, 1}).value();
  const absl::Cord weights = Read("FP32", {512, 512}, 1 << 20).value();
  Write('b');
  EXPECT_EQ((std::string{pixels[0], tensor[0], file[0], files[0], weights[0]}), "bbaaa");
}

TEST_F(SharedMemoryTest, InputsAreAdmittedUntilTheyAreAnswered) {
  for (int count = 0; count < 5; ++count) ASSERT_TRUE(Read("FP32", {}).ok());
  EXPECT_THAT(Read("FP32", {}).status().message(), HasSubstr("--max-admitted"));
  EXPECT_TRUE(tensors_.Deliver(core::InferReply()).ok());
  EXPECT_EQ(admission_.usage().bytes, 0);
}

TEST_F(SharedMemoryTest, ARequestKeepsARegionThatIsUnregistered) {
  Write('a');
  absl::Cord data = Read("FP32", {}).value();
  inference::SystemSharedMemoryUnregisterResponse response;
  ASSERT_TRUE(
      regions_.Answer(call_, inference::SystemSharedMemoryUnregisterRequest(), response).ok());
  EXPECT_TRUE(tensors_.Deliver(core::InferReply()).ok());
  EXPECT_EQ(data[0], 'a');
  EXPECT_THAT(Register().message(), HasSubstr("--max-shared-memory"));
  data.Clear();
  EXPECT_EQ(Register(), absl::OkStatus());
}

TEST_F(SharedMemoryTest, ShrinkingInMidRequestSpoilsOnlyTheAnswer) {
  const absl::Cord data = Read("FP32", {}).value();
  ASSERT_EQ(ftruncate(object_, kLarge / 2), 0);
  EXPECT_EQ(std::ranges::count(std::string(data), '\0'), kLarge);
  EXPECT_THAT(tensors_.Deliver(core::InferReply()).status().message(), HasSubstr("has shrunk"));
}

TEST_F(SharedMemoryTest, ABusErrorElsewhereStillEndsTheProcess) {
  const auto* own = static_cast<char*>(mmap(nullptr, 1, PROT_READ, MAP_SHARED, object_, 0));
  ASSERT_EQ(ftruncate(object_, 0), 0);
  EXPECT_DEATH(_exit(*own), "");
}

TEST_F(SharedMemoryTest, RemoteClientsAreRefused) {
  call_.local_user.reset();
  EXPECT_TRUE(absl::IsPermissionDenied(Register()));
  EXPECT_TRUE(absl::IsPermissionDenied(Read("FP32", {}).status()));
}

TEST(LocalUserTest, AClientThatHasClosedItsSocketIsNobody) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const any = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  const int door = socket(AF_INET, SOCK_STREAM, 0);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  ASSERT_EQ(bind(door, any, size), 0);
  ASSERT_EQ(listen(door, 1), 0);
  ASSERT_EQ(getsockname(door, any, &size), 0);
  ASSERT_EQ(connect(client, any, size), 0);
  const int accepted = accept(door, nullptr, nullptr);
  EXPECT_EQ(sockets::LocalUserOf(accepted), geteuid());
  close(client);
  EXPECT_EQ(sockets::LocalUserOf(accepted), std::nullopt);
  close(accepted);
  close(door);
}

}  // namespace
}  // namespace convlane::shm
