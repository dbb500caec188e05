// Tells whether a file is still being written. Its size and times cannot: a copier may set the size
// first, and may stall.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/status.h"

struct inotify_event;

namespace convlane::models {

// Thread-safe. Linux has no one way to ask, so it takes the first of these that gives an answer:
// 1. A lease, which is refused while any process has the file open for writing. Only the file's
//    owner may ask, and only a local file system knows.
// 2. The events of the file's folder, which anyone who may read it gets, across containers too.
// They
//    cover this machine's writers from the time that the folder is watched.
// 3. Holes in a file that changed a short while ago, and that was not seen to be closed.
class Writers {
 public:
  Writers();
  Writers(const Writers&) = delete;
  Writers& operator=(const Writers&) = delete;
  ~Writers();

  // Call it often for some folder, since the system keeps only so many unread events.
  void Watch(const std::filesystem::path& folder);
  // UNAVAILABLE while the file is being written, and another error if it cannot be opened. A file
  // that is missing has no writer.
  absl::Status Check(const std::filesystem::path& file);

 private:
  // What the events have shown of a file.
  struct Activity {
    int opened = 0;           // For reading too: an event does not say which.
    bool is_written = false;  // Since a writer last closed it.
    bool was_closed = false;
  };
  using Name = std::pair<int, std::string>;  // The folder's watch, and the name in it.

  int AddWatch(const std::filesystem::path& folder) const;
  Activity ActivityOf(const std::filesystem::path& file);
  void ReadEvents();  // With the mutex held, like Apply.
  void Apply(const inotify_event& event);

  const int events_;
  std::mutex mutex_;
  std::map<Name, Activity> activity_;
  unsigned rename_cookie_ = 0;  // Joins a rename's two events.
  Activity renamed_;
};

}  // namespace convlane::models
