#include "bench/kernels/operations.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/kernels/trial.h"
#include "kernels/backend/thread_pool.h"
#include "kernels/cudnn/backend.h"
#include "server/engine/backends.h"

namespace convlane::bench {
namespace {

constexpr size_t kWorkloadsAtOnce = 64;  // Their tensors are all in host memory.
constexpr double kLaunchMicros = 2;

enum Column : uint8_t { kOurs, kBare, kFused, kColumns };
using Times = std::array<std::optional<double>, kColumns>;

struct Row {
  const Workload* workload = nullptr;
  double floor_micros = 0;
  std::array<std::optional<Trial>, kColumns> trials;
  std::vector<Trial> kernels;

  template <class Visitor>
  void ForEachTrial(const Visitor& visit) {
    for (std::optional<Trial>& trial : trials) {
      if (trial) visit(*trial);
    }
    std::ranges::for_each(kernels, visit);
  }
};

double FloorMicros(const Workload& workload, const Program& program, const Settings& settings) {
  const Step& step = program.steps[0];
  const DType dtype = step.input().view.dtype;
  engine::TaskSummary work;
  std::vector<TensorType> types;
  for (const Operand& input : step.inputs()) types.push_back(input.view.type());
  // A pool's windows share their work, so only its bytes bound it.
  if (!std::holds_alternative<Pool>(step.op())) work.operations = OperationCount(step.op(), types);
  for (const Buffer& buffer : program.buffers) {
    work.bytes += buffer.constant ? buffer.constant->type().WithDType(dtype).bytes() : buffer.bytes;
  }
  work.bytes = workload.bytes.value_or(work.bytes);
  // Tensor cores are no use where each channel has taps of its own.
  const bool by_channel =
      std::holds_alternative<Filter>(step.op()) ||
      (std::holds_alternative<Conv>(step.op()) && step.input(Conv::kWeights).view.shape[1] == 1);
  return work.FloorMicros(settings.PeakFor(by_channel ? DType::kFloat32 : dtype));
}

// Nothing if the trial failed, or if cuDNN left its work to our kernels.
std::optional<double> MicrosOf(const std::optional<Trial>& trial, Column column) {
  if (!trial || !trial->status().ok()) return std::nullopt;
  double all = 0;
  double in_cudnn = 0;
  for (const Trial::Part& part : trial->parts()) {
    all += part.micros;
    if (part.provider == "cudnn") in_cudnn += part.micros;
  }
  if (column != kOurs && in_cudnn == 0) return std::nullopt;
  return column == kBare ? in_cudnn : all;
}

std::string Cell(std::optional<double> value, int width) {
  return value ? absl::StrFormat(" %*.2f", width - 1, *value) : absl::StrFormat("%*s", width, "-");
}

std::optional<double> Speedup(const Times& times, Column peer) {
  if (!times[kOurs] || !times[peer]) return std::nullopt;
  return *times[peer] / *times[kOurs];
}

std::optional<double> OverFloor(const Times& times, double floor) {
  if (!times[kOurs]) return std::nullopt;
  return *times[kOurs] / std::max(floor, kLaunchMicros);
}

std::string Line(std::string_view count, std::string_view name, double floor, const Times& times) {
  return absl::StrFormat("%3s %-54s %8.2f%s%s%s%s%s%s", count, name, floor, Cell(times[kOurs], 9),
                         Cell(times[kBare], 9), Cell(times[kFused], 9),
                         Cell(OverFloor(times, floor), 8), Cell(Speedup(times, kBare), 7),
                         Cell(Speedup(times, kFused), 8));
}

double GeometricMean(const std::vector<double>& values) {
  double logs = 0;
  for (const double value : values) logs += std::log(value);
  return std::exp(logs / static_cast<double>(values.size()));
}

// One group's lines and totals.
class Table {
 public:
  Table(std::string group, std::ostream& out) : group_(std::move(group)), out_(out) {
    out_ << absl::StrFormat("\n%-58s %8s%9s%9s%9s%8s%7s%8s  %s\n", group_, "floor", "ours", "bare",
                            "fused", "/ floor", "x bare", "x fused", "kernels");
  }

  const std::string& group() const { return group_; }

  void Add(const Row& row) {
    const int count = row.workload->count;
    floor_ += count * row.floor_micros;
    Times times;
    for (const Column column : {kOurs, kBare, kFused}) {
      times[column] = MicrosOf(row.trials[column], column);
      // A sum that misses a row compares with nothing.
      sums_[column] = sums_[column] && times[column]
                          ? std::optional(*sums_[column] + count * *times[column])
                          : std::nullopt;
      if (const auto speedup = Speedup(times, column)) speedups_[column].push_back(*speedup);
    }
    if (const auto gap = OverFloor(times, row.floor_micros)) gaps_.push_back(*gap);
    out_ << Line(absl::StrCat(count), row.workload->name, row.floor_micros, times) << "  "
         << row.trials[kOurs]->kernels();
    if (times[kFused]) out_ << " | " << row.trials[kFused]->kernels();
    out_ << '\n';
    for (const Trial& trial : row.kernels) {
      out_ << Cell(MicrosOf(trial, kOurs), 76) << "  " << trial.kernels() << '\n';
    }
  }

  void PrintTotals() const {
    out_ << Line("", "weighted sum, " + group_, floor_, sums_) << '\n';
    if (!gaps_.empty()) {
      out_ << absl::StrFormat(
          "    over the floor or a launch on %d rows: %.2fx in the geometric mean, %.2fx at "
          "worst\n",
          gaps_.size(), GeometricMean(gaps_), std::ranges::max(gaps_));
    }
    for (const Column peer : {kBare, kFused}) {
      const std::vector<double>& speedups = speedups_[peer];
      if (speedups.empty()) continue;
      out_ << absl::StrFormat(
          "    beside %s cuDNN on %d rows: %.2fx in the geometric mean, %.2fx at worst, behind on "
          "%d\n",
          peer == kBare ? "bare" : "fused", speedups.size(), GeometricMean(speedups),
          std::ranges::min(speedups),
          std::ranges::count_if(speedups, [](double speedup) { return speedup < 1; }));
    }
  }

 private:
  std::string group_;
  std::ostream& out_;
  double floor_ = 0;
  Times sums_ = {0, 0, 0};
  std::array<std::vector<double>, kColumns> speedups_;
  std::vector<double> gaps_;
};

absl::StatusOr<std::unique_ptr<Backend>> MakePeer([[maybe_unused]] Column column) {
#ifdef CONVLANE_CUDA
  // More engines than a server would wait for.
  return cudnn::MakeBackend({.engines = 12, .compiled_engines = 3, .fuse = column == kFused});
#else
  return absl::UnavailableError("this build has no CUDA");
#endif
}

using Contenders = std::array<const Backend*, kColumns>;

Row Prepare(const Workload& workload, const Contenders& contenders, const Settings& settings,
            const OperationOptions& options) {
  const auto problem = std::make_shared<const Problem>(workload.test);
  Row row{.workload = &workload, .floor_micros = FloorMicros(workload, problem->program, settings)};
  for (const Column column : {kOurs, kBare, kFused}) {
    if (contenders[column] == nullptr) continue;
    const bool planar = column == kBare && workload.planar;
    row.trials[column].emplace(planar ? std::make_shared<const Problem>(*workload.planar) : problem,
                               *contenders[column]);
  }
  for (int i = 0; options.kernels && i < row.trials[kOurs]->most_kernels(); ++i) {
    row.kernels.emplace_back(problem, *contenders[kOurs], i);
  }
  return row;
}

}  // namespace

absl::Status TimeOperations(std::span<const Workload> workloads, const Settings& settings,
                            const OperationOptions& options, std::ostream& out) {
  engine::Backends backends(settings.cuda);
  Contenders contenders{};
  ASSIGN_OR_RETURN(contenders[kOurs], backends.Get(settings.backend));
  std::vector<std::unique_ptr<Backend>> peers;
  for (const Column column : {kBare, kFused}) {
    if (contenders[kOurs]->device().is_host() ||
        !(column == kBare ? options.bare : options.fused)) {
      continue;
    }
    ASSIGN_OR_RETURN(peers.emplace_back(), MakePeer(column));
    contenders[column] = peers.back().get();
  }
  out << "Microseconds on " << contenders[kOurs]->device().name() << "; ours is "
      << contenders[kOurs]->name() << (peers.empty() ? ".\n" : ", bare and fused are cuDNN.\n");

  engine::Tuner tuner;
  std::optional<Table> table;
  int failures = 0;
  for (size_t first = 0; first < workloads.size(); first += kWorkloadsAtOnce) {
    std::vector<Row> rows(std::min(kWorkloadsAtOnce, workloads.size() - first));
    OnThreads(std::ssize(rows), std::ssize(rows), [&](int64_t i) {
      rows[i] = Prepare(workloads[first + i], contenders, settings, options);
    });
    for (Row& row : rows) {
      row.ForEachTrial([&](Trial& trial) {
        const bool is_ours = &trial == &*row.trials[kOurs];
        trial.Time(is_ours && !settings.tune ? nullptr : &tuner);
      });
    }
    OnThreads(std::ssize(rows), std::ssize(rows),
              [&](int64_t i) { rows[i].ForEachTrial(std::mem_fn(&Trial::Check)); });

    for (Row& row : rows) {
      if (table && table->group() != row.workload->group) table->PrintTotals();
      if (!table || table->group() != row.workload->group) table.emplace(row.workload->group, out);
      table->Add(row);
      row.ForEachTrial([&](const Trial& trial) {
        if (trial.status().ok()) return;
        out << "FAILED " << trial.kernels() << ": " << trial.status().message() << '\n';
        ++failures;
      });
    }
    out.flush();
  }
  if (table) table->PrintTotals();
  if (failures == 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(failures, " runs failed or gave wrong results"));
}

}  // namespace convlane::bench
