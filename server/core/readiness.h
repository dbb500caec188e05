// Whether the server should be sent requests: the one answer that every kind of probe gets.
#pragma once

#include <functional>
#include <mutex>
#include <utility>

namespace convlane::core {

// Thread-safe.
class Readiness {
 public:
  bool is_ready() const {
    const std::scoped_lock lock(mutex_);
    return IsReady();
  }
  bool is_stopping() const {
    const std::scoped_lock lock(mutex_);
    return is_stopping_;
  }

  // False while there are models and none of them has loaded.
  void SetCanServe(bool can_serve) { Set(can_serve_, can_serve); }
  void SetStopping() { Set(is_stopping_, true); }

  // Tells `listener` now, and after each change, until another or an empty one takes its place.
  void Tell(std::function<void(bool is_ready)> listener) {
    const std::scoped_lock lock(mutex_);
    listener_ = std::move(listener);
    if (listener_) listener_(IsReady());
  }

 private:
  bool IsReady() const { return can_serve_ && !is_stopping_; }

  void Set(bool& flag, bool value) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(flag, value) != value && listener_) listener_(IsReady());
  }

  mutable std::mutex mutex_;
  bool can_serve_ = true;
  bool is_stopping_ = false;
  std::function<void(bool)> listener_;
};

}  // namespace convlane::core
