// Part of a client's POSIX shared-memory object, in the server's address space.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace convlane::shm {

// Thread-safe. Its bytes may change at any time, but touching them never ends the process: if the
// object has shrunk, or its file system is full, they all become private zeros.
class Mapping {
 public:
  struct Spec {
    std::string key;  // As shm_open takes it.
    uint64_t offset = 0;
    uint64_t bytes = 0;
  };

  struct Totals {
    int64_t count = 0;
    int64_t bytes = 0;
  };

  // Refuses an object that does not belong to `user`. No message holds the key.
  static absl::StatusOr<std::shared_ptr<const Mapping>> Open(Spec spec, uid_t user);
  static Totals InProcess();

  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  const Spec& spec() const { return spec_; }
  std::span<std::byte> bytes() const { return bytes_; }
  // Ask after touching the bytes. Once false, it stays so.
  bool is_intact() const { return is_intact_; }
  // Whether a client held the object's flock when it was opened, and has let go of it or died.
  bool IsAbandoned() const;

 private:
  explicit Mapping(Spec spec) : spec_(std::move(spec)) {}

  absl::Status Map(uid_t user);
  bool IsLocked() const;
  static void OnBusError(int signal, siginfo_t* fault, void* context);

  const Spec spec_;
  int descriptor_ = -1;
  std::span<std::byte> bytes_;
  std::span<std::byte> pages_;  // The whole pages that hold them.
  bool was_locked_ = false;
  std::atomic<bool> is_intact_ = true;
};

}  // namespace convlane::shm
