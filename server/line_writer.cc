#include "server/line_writer.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <thread>
#include <utility>

namespace convlane {
namespace {

constexpr size_t kMostQueuedBytes = 1 << 20;

}  // namespace

LineWriter::LineWriter(int descriptor, DescribeLoss describe_loss)
    : descriptor_(descriptor), describe_loss_(std::move(describe_loss)) {
  std::thread([this] { Run(); }).detach();
}

void LineWriter::Add(std::string line) {
  const std::scoped_lock lock(mutex_);
  if (queued_bytes_ >= kMostQueuedBytes) {
    ++lines_.back().lost_after;
    return;
  }
  queued_bytes_ += line.size();
  lines_.push_back({std::move(line)});
  changed_.notify_all();
}

void LineWriter::Flush(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return lines_.empty(); });
}

void LineWriter::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !lines_.empty(); });
    const Line& line = lines_.front();
    lock.unlock();
    ReportLoss();
    if (lost_ > 0 || !Write(line.text)) ++lost_;
    lock.lock();
    lost_ += line.lost_after;
    queued_bytes_ -= line.text.size();
    lines_.pop_front();
    changed_.notify_all();
    lock.unlock();
    ReportLoss();
    lock.lock();
  }
}

void LineWriter::ReportLoss() {
  if (lost_ > 0 && Write((in_a_line_ ? "\n" : "") + describe_loss_(lost_))) lost_ = 0;
}

bool LineWriter::Write(std::string_view text) {
  while (!text.empty()) {
    const ssize_t bytes = write(descriptor_, text.data(), text.size());
    if (bytes > 0) {
      in_a_line_ = text[bytes - 1] != '\n';
      text.remove_prefix(bytes);
    } else if (errno == EAGAIN) {  // Whoever shares the pipe may have set O_NONBLOCK.
      pollfd writable{.fd = descriptor_, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace convlane
