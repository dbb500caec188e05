// Files that are still being written, cannot be opened for now, or hang.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/capability.h>
#include <sys/fanotify.h>
#include <sys/fsuid.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "server/repository/check.h"
#include "server/repository/writers.h"
#include "tests/models/fixture.h"
#include "tests/models/toy_models.h"

namespace convlane::test {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using testing::HasSubstr;

std::string BytesOf(float value) { return {reinterpret_cast<const char*>(&value), sizeof(value)}; }

class UnfinishedFilesTest : public FolderTest {
 protected:
  // Which Scaler answers; 0 if none does.
  float Factor(std::string_view name = "m") {
    const Reply reply = Infer({.inputs = {FloatInput("x", {1, 4}, {1, 1, 1, 1})}}, name);
    return reply.status().ok() ? reply.numbers("y")[0] : 0;
  }
  std::string Reason() { return repository().Index().front().reason; }
};

TEST_F(UnfinishedFilesTest, NoKindOfFileIsTakenWhileItIsOpenForWriting) {
  Write("m.onnx", ExternalScaler("m.data"));
  Write("m.data", BytesOf(2));
  Write("m.pbtxt", "label_filename: 'm.txt'");
  Write("m.txt", "a\nb\nc\nd\n");
  float factor = Factor();
  for (const std::string name : {"m.onnx", "m.data", "m.pbtxt", "m.txt"}) {
    Write("m.data", BytesOf(factor + 1));
    std::ofstream writer(folder() / name, std::ios::app);
    Settle();
    Settle();
    EXPECT_EQ(Factor(), factor) << name;
    EXPECT_EQ(Reason(), name + " is still open for writing");
    EXPECT_TRUE(Says(repository().Load("m"), Reason()));
    EXPECT_TRUE(Says(models::CheckModel(folder() / "m.onnx", SharedBackends(), options_).status(),
                     Reason(), StatusCode::kUnavailable));
    writer.close();  // Which leaves its size and times as they are.
    Settle();
    EXPECT_EQ(Factor(), ++factor) << name;
    EXPECT_EQ(Reason(), "");
  }
}

TEST_F(UnfinishedFilesTest, AVersionThatIsBeingWrittenHoldsUpNoOther) {
  Write("m/config.pbtxt", "version_policy { all {} }");
  Write("m/1/model.onnx", Scaler(2));
  Write("m/2/model.onnx", Scaler(3));
  std::ofstream writer(folder() / "m/2/model.onnx", std::ios::app);
  const models::ModelHandle first = *repository().Find("m");
  EXPECT_EQ(Factor(), 2);
  writer.close();
  Settle();
  EXPECT_EQ(Factor(), 3);
  EXPECT_EQ(*repository().Find("m", "1"), first);
}

TEST_F(UnfinishedFilesTest, ALoadThatRanOutOfDescriptorsIsTriedAgain) {
  repository();
  Write("m/1/model.onnx", ExternalScaler("m.data"));
  Write("m/1/m.data", BytesOf(2));
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  // Load lists the folder, and then reads on another thread. Taking the last descriptor at random
  // times hits each of those steps.
  int failures = 0;
  for (int round = 0; round < 2000 && failures < 5; ++round) {
    const int lowest = dup(STDERR_FILENO);
    close(lowest);
    absl::Status status;
    {
      const std::jthread taker([&] {
        std::this_thread::sleep_for(std::chrono::microseconds(round % 40 * 10));
        const rlimit none{.rlim_cur = static_cast<rlim_t>(lowest), .rlim_max = usual.rlim_max};
        setrlimit(RLIMIT_NOFILE, &none);
      });
      status = repository().Load("m");
    }
    setrlimit(RLIMIT_NOFILE, &usual);
    if (!status.message().starts_with("model 'm' cannot load")) continue;
    ++failures;
    EXPECT_THAT(Reason(), HasSubstr("Too many open files"));
    Settle();
    Settle();
    EXPECT_EQ(Reason(), "");
    EXPECT_EQ(Factor(), 2);
  }
  EXPECT_GT(failures, 0);
}

// As Samba holds a file for a client. An ordinary open() would wait for 45 s.
TEST_F(UnfinishedFilesTest, ALeasedFileCountsAsOpenForWriting) {
  Write("m.onnx", ExternalScaler("m.data"));
  Write("m.data", BytesOf(2));
  Write("m.pbtxt", "label_filename: 'm.txt'");
  Write("m.txt", "a\nb\nc\nd\n");
  for (const std::string name : {"m.onnx", "m.data", "m.pbtxt", "m.txt"}) {
    const int holder = open((folder() / name).c_str(), O_RDWR);
    fcntl(holder, F_SETSIG, SIGURG);
    if (fcntl(holder, F_SETLEASE, F_WRLCK) != 0) GTEST_SKIP() << "this file system has no leases";
    EXPECT_TRUE(Says(repository().Load("m"), name + " is still open for writing"));
    close(holder);
    Settle();
    EXPECT_EQ(Factor(), 2);
  }
}

// A request for permission that is never answered blocks open(), as a hung mount does.
TEST_F(UnfinishedFilesTest, AFileThatHangsHoldsUpNoOtherModel) {
  Write("hung.onnx", Scaler(5));
  Write("m.onnx", Scaler(2));
  const int holder = fanotify_init(FAN_CLASS_CONTENT, O_RDONLY);
  const fs::path hung = folder() / "hung.onnx";
  if (fanotify_mark(holder, FAN_MARK_ADD, FAN_OPEN_PERM, AT_FDCWD, hung.c_str()) != 0) {
    GTEST_SKIP() << "fanotify's permission events need root, and a kernel that has them";
  }

  EXPECT_EQ(Factor(), 2);
  Write("m.onnx", Scaler(3));
  Settle();
  EXPECT_EQ(Factor(), 3);
  EXPECT_TRUE(Says(repository().Load("hung"), "does not answer"));
  EXPECT_TRUE(repository().Index().front().failed);

  close(holder);
  while (Factor("hung") != 5) repository().Refresh();
  EXPECT_EQ(Reason(), "");
}

// As the server in the container image is, which gets no lease.
class OtherUsersFilesTest : public FolderTest {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    if (geteuid() != 0) GTEST_SKIP() << "only root can act as two users";
    fs::permissions(folder(), fs::perms::all);
  }

  std::string Objection(const std::string& name = "m") {
    absl::Status status;
    std::jthread([&] {
      // Both are for this thread alone.
      setfsuid(65534);
      DropCapabilities();
      EXPECT_TRUE(fs::exists(folder() / name));
      status = writers_.Check(folder() / name);
    }).join();
    return std::string(status.message());
  }

  static void DropCapabilities() {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, 2> none{};
    ASSERT_EQ(syscall(SYS_capset, &header, none.data()), 0);
  }

  models::Writers writers_;
};

TEST_F(OtherUsersFilesTest, EventsShowAWriterUntilItCloses) {
  writers_.Watch(folder());
  std::ofstream writer(folder() / "draft");
  writer << "half" << std::flush;
  fs::rename(folder() / "draft", folder() / "m");
  EXPECT_EQ(Objection(), "m is still open for writing");
  EXPECT_EQ(Objection(), "m is still open for writing");  // Our own look closed nothing.
  writer.close();
  EXPECT_EQ(Objection(), "");

  fs::last_write_time(folder() / "m", fs::file_time_type::clock::now());
  const std::ifstream reader(folder() / "m");
  EXPECT_EQ(Objection(), "");
}

TEST_F(OtherUsersFilesTest, AFileThatIsRenamedOverAnOpenOneIsWhole) {
  writers_.Watch(folder());
  std::ofstream stalled(folder() / "m");
  stalled << "half" << std::flush;
  Write("m", "whole");
  stalled << "more" << std::flush;
  EXPECT_EQ(Objection(), "");
}

TEST_F(OtherUsersFilesTest, HolesGiveAwayAWriterThatCameBeforeTheWatch) {
  Write("whole", "bytes");
  std::ofstream writer(folder() / "m");
  fs::resize_file(folder() / "m", 1 << 20);
  EXPECT_THAT(Objection(), HasSubstr("has holes"));
  EXPECT_EQ(Objection("whole"), "");
  writer.close();
  EXPECT_EQ(Objection(), "");
}

}  // namespace
}  // namespace convlane::test
