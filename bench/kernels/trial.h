// One operation on one back end: made ready and checked on any thread, but timed alone.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend/backend.h"
#include "server/engine/tuner.h"
#include "tests/oracle/oracle.h"
#include "tests/tester/case.h"

namespace convlane::bench {

// A case's data and right answers, which its trials share.
struct Problem {
  explicit Problem(const test::Case& test);

  Program program;
  std::vector<test::Case::Bytes> contents;
  std::vector<oracle::Prediction> predictions;
};

class Trial {
 public:
  struct Part {
    std::string provider;
    std::string kernel;
    double micros = 0;
  };

  // Compiles, so that what the back end caches is there when the trial is timed. With `kernel`,
  // each task has only its kernel of that index, or its last.
  Trial(std::shared_ptr<const Problem> problem, const Backend& backend,
        std::optional<int> kernel = std::nullopt);

  int most_kernels() const { return most_kernels_; }  // That any task offers.
  void Time(engine::Tuner* tuner);
  void TimeOnce();  // Untuned and as a whole, for what takes too long to repeat.
  void Check();

  const absl::Status& status() const { return status_; }
  const std::vector<Part>& parts() const { return parts_; }
  std::string kernels() const;
  double whole_micros() const { return whole_micros_; }        // After TimeOnce.
  double planning_micros() const { return planning_micros_; }  // Of CPU time, packing included.

 private:
  absl::Status Measure(engine::Tuner* tuner, bool by_task);

  std::shared_ptr<const Problem> problem_;
  const Backend* backend_;
  std::optional<int> kernel_;
  int most_kernels_ = 0;
  absl::Status status_;
  std::vector<Part> parts_;
  double whole_micros_ = 0;
  double planning_micros_ = 0;
  test::Case::Bytes result_;
};

}  // namespace convlane::bench
