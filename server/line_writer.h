// Writes lines to a descriptor from a thread of its own, so that nobody else waits for the reader.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>

namespace convlane {

// Thread-safe, and never destroyed, for its thread may be stuck in a write.
class LineWriter {
 public:
  // Makes the line that stands for lost ones: those that found the queue full, or a write failing.
  using DescribeLoss = std::function<std::string(int64_t lines)>;

  LineWriter(int descriptor, DescribeLoss describe_loss);
  ~LineWriter() = delete;

  void Add(std::string line);  // With its newline.
  // Waits until all is written or lost, but no longer than `patience`.
  void Flush(std::chrono::milliseconds patience);

 private:
  struct Line {
    std::string text;
    int64_t lost_after = 0;
  };

  [[noreturn]] void Run();
  void ReportLoss();
  bool Write(std::string_view text);

  const int descriptor_;
  const DescribeLoss describe_loss_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Line> lines_;  // The first stays until it is written.
  size_t queued_bytes_ = 0;

  // The thread's own.
  int64_t lost_ = 0;
  bool in_a_line_ = false;
};

}  // namespace convlane
