#include "bench/kernels/fit.h"

#ifdef CONVLANE_CUDA

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "bench/kernels/trial.h"
#include "kernels/cuda/conv/mma_schedule.h"
#include "kernels/cuda/conv/wgmma/cost.h"
#include "kernels/cuda/runtime/device.h"

namespace convlane::bench {
namespace {

using cuda::conv::MmaCosts;
using cuda::conv::WgmmaCosts;

// The unit of the constants. Only their ratios matter for ranking.
constexpr double kClocksPerMicro = 1750;
// Of each convolution: every few of those that rank best now.
constexpr int kRankedSchedules = 48;
constexpr int kTimedSchedules = 12;

template <class Costs>
struct Constant {
  const char* name;
  double Costs::* member;
};

// A single layer has no tail, so that constant is left as it is.
constexpr Constant<WgmmaCosts> kWgmmaConstants[] = {
    {"launch", &WgmmaCosts::launch},
    {"burst_gap", &WgmmaCosts::burst_gap},
    {"split_term_gap", &WgmmaCosts::split_term_gap},
    {"ending_per_column", &WgmmaCosts::ending_per_column},
    {"slow_ending_factor", &WgmmaCosts::slow_ending_factor},
    {"tile_gap", &WgmmaCosts::tile_gap},
    {"issue_step", &WgmmaCosts::issue_step},
    {"issue_load", &WgmmaCosts::issue_load},
    {"load_row", &WgmmaCosts::load_row},
    {"load_latency", &WgmmaCosts::load_latency},
    {"split_sum", &WgmmaCosts::split_sum},
    {"split_sum_per_column", &WgmmaCosts::split_sum_per_column},
    {"crowded_clusters", &WgmmaCosts::crowded_clusters},
    {"late_start", &WgmmaCosts::late_start},
    {"first_stage_per_byte", &WgmmaCosts::first_stage_per_byte},
    {"per_block", &WgmmaCosts::per_block},
    {"cache_bytes_per_clock", &WgmmaCosts::cache_bytes_per_clock}};
constexpr Constant<MmaCosts> kMmaConstants[] = {
    {"launch", &MmaCosts::launch},
    {"half_sums_per_clock", &MmaCosts::half_sums_per_clock},
    {"float_sums_per_clock", &MmaCosts::float_sums_per_clock},
    {"load_bytes_per_clock", &MmaCosts::load_bytes_per_clock},
    {"step_latency", &MmaCosts::step_latency},
    {"ending_per_chunk", &MmaCosts::ending_per_chunk}};

template <class Schedule>
struct Timing {
  Schedule schedule;
  double clocks = 0;
};

// Leaves out a convolution that needs a copy, or that another family of kernels takes.
template <class Schedule>
absl::Status TimeSchedules(const Workload& convolution, const std::vector<Schedule>& schedules,
                           const Backend& backend, std::vector<Timing<Schedule>>& timings) {
  const auto problem = std::make_shared<const Problem>(convolution.test);
  const int count = std::min<int>(std::ssize(schedules), kRankedSchedules);
  for (int i = 0; i < count; i += std::max(count / kTimedSchedules, 1)) {
    Trial trial(problem, backend, i);
    trial.Time(nullptr);
    RETURN_IF_ERROR(trial.status());
    if (trial.kernels() != schedules[i].Name()) break;
    timings.push_back({schedules[i], trial.parts()[0].micros * kClocksPerMicro});
  }
  return absl::OkStatus();
}

// Least squares on the logarithms, by scaling one constant at a time in ever smaller steps.
template <class Costs, class Schedule>
void Fit(std::span<const Constant<Costs>> constants, const std::vector<Timing<Schedule>>& timings,
         const cuda::Target& target, std::ostream& out) {
  const auto error_of = [&](const Costs& costs) {
    double squares = 0;
    for (const auto& [schedule, clocks] : timings) {
      squares += std::pow(std::log(EstimateClocks(schedule, target, costs) / clocks), 2);
    }
    return std::sqrt(squares / static_cast<double>(timings.size()));
  };
  const Costs before;
  Costs best;
  double least = error_of(best);
  for (int round = 0; round < 200; ++round) {
    const double step = 1 + 0.5 * std::pow(0.97, round);
    for (const Constant<Costs>& constant : constants) {
      for (const double factor : {step, 1 / step}) {
        Costs costs = best;
        costs.*constant.member *= factor;
        if (const double error = error_of(costs); error < least) best = costs, least = error;
      }
    }
  }
  out << absl::StrFormat("%d timings. The estimates err by %.1f%% now, and by %.1f%% with:\n",
                         timings.size(), 100 * std::expm1(error_of(before)),
                         100 * std::expm1(least));
  for (const auto& [name, member] : constants) {
    out << absl::StrFormat("  double %s = %.4g;  // Now %.4g.\n", name, best.*member,
                           before.*member);
  }
}

template <class Costs, class Rank>
absl::Status TimeAndFit(std::span<const Constant<Costs>> constants, Rank rank,
                        std::span<const Workload> convolutions, const Backend& backend,
                        const cuda::Target& target, std::ostream& out) {
  using Schedule = typename std::invoke_result_t<Rank, cuda::conv::Problem>::value_type;
  std::vector<Timing<Schedule>> timings;
  for (const Workload& convolution : convolutions) {
    const cuda::conv::Problem problem(convolution.test.Build().steps[0]);
    RETURN_IF_ERROR(TimeSchedules(convolution, rank(problem), backend, timings));
  }
  if (timings.empty())
    return absl::InvalidArgumentError("none of the convolutions took this kernel");
  Fit(constants, timings, target, out);
  return absl::OkStatus();
}

}  // namespace

absl::Status FitCosts(std::span<const Workload> convolutions, const Settings& settings,
                      std::ostream& out) {
  cuda::Options options = settings.cuda;
  options.conv_choices = kRankedSchedules;
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, cuda::MakeBackend(options));
  ASSIGN_OR_RETURN(const cuda::Gpu gpu, cuda::OpenGpu());
  const cuda::Target target = cuda::WithOptions(gpu.target, options);
  if (cuda::HasWgmma(target)) {
    return TimeAndFit<WgmmaCosts>(
        kWgmmaConstants,
        [&](const cuda::conv::Problem& each) { return RankWgmmaSchedules(each, target); },
        convolutions, *backend, target, out);
  }
  return TimeAndFit<MmaCosts>(
      kMmaConstants,
      [&](const cuda::conv::Problem& each) { return RankMmaSchedules(each, target); }, convolutions,
      *backend, target, out);
}

}  // namespace convlane::bench

#else

absl::Status convlane::bench::FitCosts(std::span<const Workload>, const Settings&, std::ostream&) {
  return absl::UnavailableError("this build has no CUDA");
}

#endif
