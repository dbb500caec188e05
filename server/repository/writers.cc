#include "server/repository/writers.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <optional>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"

namespace convlane::models {
namespace {

namespace fs = std::filesystem;

// A whole file may be sparse too, so a mere sign of writing holds it back only for this long.
constexpr int kDoubtSeconds = 300;
// NFS, CIFS and SMB2 also refuse a lease whenever their server has not delegated the file.
constexpr std::array<int64_t, 3> kRemoteFileSystems = {0x6969, 0xFF534D42, 0xFE534D42};

// Nothing if a lease cannot tell. Closing the descriptor ends the lease.
std::optional<bool> LeaseShowsWriter(int descriptor) {
  struct statfs system{};
  if (fstatfs(descriptor, &system) != 0 || std::ranges::count(kRemoteFileSystems, system.f_type)) {
    return std::nullopt;
  }
  // A writer that comes now has us signalled. SIGIO would end the process; this one is ignored.
  if (fcntl(descriptor, F_SETSIG, SIGURG) != 0) return std::nullopt;
  if (fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0) return false;
  return errno == EAGAIN ? std::optional(true) : std::nullopt;
}

bool HasHoles(int descriptor, const struct stat& file) {
  const off_t hole = lseek(descriptor, 0, SEEK_HOLE);
  return hole >= 0 && hole < file.st_size;
}

}  // namespace

Writers::Writers() : events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
  PLOG_IF(WARNING, events_ < 0) << "cannot watch for other users' writes to the models' files";
}

Writers::~Writers() {
  if (events_ >= 0) close(events_);
}

void Writers::Watch(const fs::path& folder) {
  AddWatch(folder);
  const std::scoped_lock lock(mutex_);
  ReadEvents();
}

absl::Status Writers::Check(const fs::path& file) {
  const Activity activity = ActivityOf(file);  // Before our own opening counts.
  const std::string name = file.filename();
  absl::Status is_open = absl::UnavailableError(name + " is still open for writing");
  struct stat status{};
  if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return absl::OkStatus();
  const int descriptor = open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  // A file server, such as Samba, holds it for a client that writes.
  if (descriptor < 0 && errno == EWOULDBLOCK) return is_open;
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open " + name);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };

  if (const std::optional<bool> has_writer = LeaseShowsWriter(descriptor)) {
    return *has_writer ? is_open : absl::OkStatus();
  }
  if (activity.is_written && activity.opened > 0) return is_open;
  if (activity.was_closed && activity.opened == 0) return absl::OkStatus();
  if (std::abs(std::time(nullptr) - status.st_ctime) > kDoubtSeconds) return absl::OkStatus();
  if (!activity.is_written && !HasHoles(descriptor, status)) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      name, " seems to be still open for writing: it ",
      activity.is_written ? "was changed" : "has holes", ", and was not seen to be closed. It is ",
      "taken once it is closed, or has not changed for ", kDoubtSeconds, " s"));
}

int Writers::AddWatch(const fs::path& folder) const {
  return inotify_add_watch(events_, folder.c_str(),
                           IN_OPEN | IN_MODIFY | IN_CLOSE | IN_MOVE | IN_DELETE | IN_EXCL_UNLINK);
}

Writers::Activity Writers::ActivityOf(const fs::path& file) {
  std::error_code ignored;
  const fs::path real = fs::weakly_canonical(file, ignored);
  const Name name(AddWatch(real.parent_path()), real.filename());
  const std::scoped_lock lock(mutex_);
  ReadEvents();
  const auto found = activity_.find(name);
  return found == activity_.end() ? Activity{} : found->second;
}

void Writers::ReadEvents() {
  alignas(inotify_event) std::array<char, 16 << 10> buffer;
  for (ssize_t size = 0; (size = read(events_, buffer.data(), buffer.size())) > 0;) {
    for (ssize_t offset = 0; offset < size;) {
      const auto& event = *reinterpret_cast<const inotify_event*>(&buffer[offset]);
      Apply(event);
      offset += sizeof(event) + event.len;
    }
  }
}

void Writers::Apply(const inotify_event& event) {
  if (event.mask & IN_Q_OVERFLOW) activity_.clear();  // A closing may be among what was lost.
  if (event.mask & IN_IGNORED) {
    std::erase_if(activity_, [&](const auto& each) { return each.first.first == event.wd; });
  }
  if (event.len == 0 || (event.mask & IN_ISDIR)) return;

  const Name name(event.wd, event.name);
  Activity& file = activity_[name];
  if (event.mask & IN_OPEN) ++file.opened;
  // With no one at the file, it is a change of its time, as archivers make after closing.
  if (event.mask & IN_MODIFY) file.is_written |= file.opened > 0 || !file.was_closed;
  if (event.mask & IN_CLOSE) file.opened = std::max(file.opened - 1, 0);
  if (event.mask & IN_CLOSE_WRITE) file = {.opened = file.opened, .was_closed = true};
  if (event.mask & IN_MOVED_TO) file = rename_cookie_ == event.cookie ? renamed_ : Activity{};
  if (event.mask & IN_MOVED_FROM) {
    rename_cookie_ = event.cookie;
    renamed_ = file;
  }
  if (event.mask & (IN_MOVED_FROM | IN_DELETE)) activity_.erase(name);
}

}  // namespace convlane::models
