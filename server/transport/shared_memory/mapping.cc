#include "server/transport/shared_memory/mapping.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/errors.h"

namespace convlane::shm {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

// The signal handler may take the mutex: it does so only for a thread that was touching a mapping's
// bytes, and no thread does that while it holds the mutex.
struct AllMappings {
  std::mutex mutex;
  std::vector<Mapping*> list;
  struct sigaction earlier_action{};
};

AllMappings& All() {
  static AllMappings& all = *new AllMappings;  // A lane may outlast the static objects.
  return all;
}

bool IsKey(std::string_view key) {
  const std::string_view name = absl::StripPrefix(key, "/");
  return !name.empty() && name.size() <= NAME_MAX &&
         std::ranges::none_of(name, [](char c) { return c == '/' || c == '\0'; });
}

std::string LastError() { return std::generic_category().message(errno); }

}  // namespace

absl::StatusOr<std::shared_ptr<const Mapping>> Mapping::Open(Spec spec, uid_t user) {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action{};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &All().earlier_action);
  });
  std::shared_ptr<Mapping> mapping(new Mapping(std::move(spec)));
  RETURN_IF_ERROR(mapping->Map(user));
  const std::scoped_lock lock(All().mutex);
  All().list.push_back(mapping.get());
  return mapping;
}

absl::Status Mapping::Map(uid_t user) {
  if (!IsKey(spec_.key)) return Invalid("its key must be one name, such as /frames");
  // The object's owner could otherwise make this wait, with a lease.
  descriptor_ = shm_open(spec_.key.c_str(), O_RDWR | O_NONBLOCK, 0);
  if (descriptor_ < 0) {
    const bool is_denied = errno == EACCES;
    return Invalid("the server cannot open its key: ", LastError(), "; it must ",
                   is_denied ? "run as the client's user" : "share /dev/shm with the client");
  }
  struct stat object{};
  // The server may be able to open what the client could not.
  if (fstat(descriptor_, &object) != 0 || !S_ISREG(object.st_mode) || object.st_uid != user) {
    return absl::PermissionDeniedError(
        absl::StrCat("its key names no shared memory of the client's user, ", user));
  }
  const auto size = static_cast<uint64_t>(object.st_size);
  if (spec_.offset > size || spec_.bytes > size - spec_.offset) {
    return Invalid("its ", spec_.bytes, " bytes at offset ", spec_.offset,
                   " do not fit the object, which has ", size);
  }
  const uint64_t before = spec_.offset % getpagesize();
  const auto length = RoundUp<uint64_t>(before + spec_.bytes, getpagesize());
  void* const start = mmap(nullptr, length, kReadWrite, MAP_SHARED, descriptor_,
                           static_cast<off_t>(spec_.offset - before));
  if (start == MAP_FAILED) return Invalid("the server cannot map it: ", LastError());
  pages_ = {static_cast<std::byte*>(start), length};
  bytes_ = pages_.subspan(before, spec_.bytes);
  was_locked_ = IsLocked();
  return absl::OkStatus();
}

Mapping::~Mapping() {
  {
    const std::scoped_lock lock(All().mutex);
    std::erase(All().list, this);
  }
  if (!pages_.empty()) munmap(pages_.data(), pages_.size());
  if (descriptor_ >= 0) close(descriptor_);
}

Mapping::Totals Mapping::InProcess() {
  const std::scoped_lock lock(All().mutex);
  Totals totals{.count = std::ssize(All().list)};
  for (const Mapping* mapping : All().list) totals.bytes += std::ssize(mapping->bytes());
  return totals;
}

bool Mapping::IsAbandoned() const { return was_locked_ && !IsLocked(); }

bool Mapping::IsLocked() const {
  if (flock(descriptor_, LOCK_SH | LOCK_NB) != 0) return errno == EWOULDBLOCK;
  flock(descriptor_, LOCK_UN);
  return false;
}

// The instruction that faulted runs again when this returns.
void Mapping::OnBusError(int signal, siginfo_t* fault, void* /*context*/) {
  const absl::Cleanup keep_errno = [before = errno] { errno = before; };
  if (fault->si_code == BUS_ADRERR) {
    const auto address = reinterpret_cast<uintptr_t>(fault->si_addr);
    const std::scoped_lock lock(All().mutex);
    for (Mapping* mapping : All().list) {
      const std::span<std::byte> pages = mapping->pages_;
      if (address - reinterpret_cast<uintptr_t>(pages.data()) >= pages.size()) continue;
      mapping->is_intact_ = false;  // Before any thread can read the zeros.
      constexpr int kZeros = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
      if (mmap(pages.data(), pages.size(), kReadWrite, kZeros, -1, 0) != MAP_FAILED) return;
    }
  }
  sigaction(signal, &All().earlier_action, nullptr);
  raise(signal);
}

}  // namespace convlane::shm
