#include "kernels/cuda/common/kernel_table.cuh"
#include "kernels/cuda/reduce/reduce.h"
#include "kernels/cuda/reduce/team.cuh"

namespace convlane::cuda {
namespace {

template <class T>
__device__ __forceinline__ T CombineAs(Reduction reduction, T a, T b) {
  using enum Reduction;
  if (reduction == kMax) return Combine<kMax>(a, b);
  if (reduction == kMin) return Combine<kMin>(a, b);
  return reduction == kProduct ? Combine<kProduct>(a, b) : Combine<kSum>(a, b);
}

// Sums and means, which networks are full of, are spared the choice of a function.
template <int kLanes, bool kSums>
__global__ void __launch_bounds__(kMaxTeamThreads)
    ReduceFloats(const __grid_constant__ ReduceParams p) {
  const Member<2, kLanes> member(p.teams);
  const Reduction reduction = kSums ? Reduction::kSum : p.reduction;
  const auto join = [&](Floats<kLanes> a, const Floats<kLanes>& b) {
    for (int lane = 0; lane < kLanes; ++lane) a[lane] = CombineAs(reduction, a[lane], b[lane]);
    return a;
  };
  const float scale = 1 / static_cast<float>(p.divisor);
  Floats<kLanes> total;
  for (float& each : total) each = IdentityOf<float>(reduction);

  AwaitInputs();
  member.ForEachFloat(p.x, [&](const auto& values, const auto&) { total = join(total, values); });
  total = member.Joined(total, join);
  if (!member.leads()) return;
  for (float& each : total) each *= scale;
  StoreFloats<kLanes>(p.y, member.origin()[1] + int64_t{blockIdx.y} * p.split_stride, total);
}

__global__ void __launch_bounds__(kMaxTeamThreads)
    ReduceIntegers(const __grid_constant__ ReduceParams p) {
  const Member<2> member(p.teams);
  const auto join = [&](int64_t a, int64_t b) { return CombineAs(p.reduction, a, b); };
  int64_t total = IdentityOf<int64_t>(p.reduction);

  AwaitInputs();
  member.ForEach([&](const auto& at) { return Load<int64_t>(p.x, at[0]); },
                 [&](int64_t value, const auto&, auto) { total = join(total, value); });
  total = member.Joined(total, join);
  if (member.leads()) {
    StoreWrapped(p.y, member.origin()[1] + int64_t{blockIdx.y} * p.split_stride, total / p.divisor);
  }
}

template <class Value>
__global__ void __launch_bounds__(kMaxTeamThreads) Find(const __grid_constant__ ReduceParams p) {
  const Member<2> member(p.teams);
  const auto join = [&](Ranked<Value> a, Ranked<Value> b) {
    return ArgPrefers(a, b, p.reduction == Reduction::kArgMax) ? a : b;
  };
  Ranked<Value> best{IdentityOf<Value>(p.reduction), INT32_MAX};
  const auto best_of = [&](int split) -> Ranked<Value>& {
    return static_cast<Ranked<Value>*>(
        p.measures)[int64_t{split} * p.teams.groups.count + member.group()];
  };

  AwaitInputs();
  if (p.phase == Phase::kApply) {
    for (int split = member.rank(); split < p.splits; split += member.size())
      best = join(best, best_of(split));
  } else if constexpr (std::is_same_v<Value, float>) {
    member.ForEach([&](const auto& at) { return Fetch<1>(p.x, at[0]); },
                   [&](Fetched<1> fetched, const auto&, auto place) {
                     best = join(best, {Unpack(fetched, p.x.dtype)[0], place.number});
                   });
  } else {
    member.ForEach(
        [&](const auto& at) { return Load<Value>(p.x, at[0]); },
        [&](Value value, const auto&, auto place) { best = join(best, {value, place.number}); });
  }
  best = member.Joined(best, join);
  if (!member.leads()) return;
  if (p.phase == Phase::kMeasure) {
    best_of(blockIdx.y) = best;
  } else {
    Elements<int64_t>(p.y)[member.origin()[1]] = best.index;
  }
}

// A group that takes one round of loads stays in registers. A longer one is read three times, all
// but the first from the cache.
template <bool kOneRound>
__global__ void __launch_bounds__(kMaxTeamThreads)
    Softmax(const __grid_constant__ SoftmaxParams p) {
  constexpr int64_t kEmpty = -1;
  const Member<2> member(p.teams);
  float kept[kLoadsInFlight] = {};
  int64_t kept_for[kLoadsInFlight];  // Offsets in y.
  for (int64_t& y : kept_for) y = kEmpty;
  const auto for_values = [&](auto use) {
    if constexpr (kOneRound) {
      for (int slot = 0; slot < kLoadsInFlight; ++slot) {
        if (kept_for[slot] != kEmpty) use(kept[slot], kept_for[slot]);
      }
    } else {
      member.ForEachFloat(p.x, [&](Floats<1> x, const auto& at) { use(x[0], at[1]); });
    }
  };

  AwaitInputs();
  if constexpr (kOneRound) {
    member.ForEach([&](const auto& at) { return Fetch<1>(p.x, at[0]); },
                   [&](Fetched<1> fetched, const auto& at, auto place) {
                     kept[place.slot] = Unpack(fetched, p.x.dtype)[0];
                     kept_for[place.slot] = at[1];
                   });
  }
  Phase phase = p.phase;
  if (kOneRound) phase = Phase::kWhole;
  const auto measure_of = [&](int split) -> float2& {
    return static_cast<float2*>(p.measures)[int64_t{split} * p.teams.groups.count + member.group()];
  };
  // Calls `use(maximum, sum of powers)` for each of the member's parts: splits, or single values.
  const auto for_parts = [&](auto use) {
    if (phase == Phase::kApply) {
      for (int split = member.rank(); split < gridDim.y; split += member.size()) {
        use(measure_of(split).x, measure_of(split).y);
      }
    } else {
      for_values([&](float x, int64_t) { use(x, 1.0F); });
    }
  };
  float peak = -INFINITY;
  for_parts([&](float x, float) { peak = fmaxf(peak, x); });
  peak = member.Joined(peak, [](float a, float b) { return fmaxf(a, b); });
  // A split may be wholly masked where its group is not.
  const float shift = phase == Phase::kMeasure && peak == -INFINITY ? 0 : peak;
  float sum = 0;
  for_parts([&](float x, float weight) { sum += weight * expf(x - shift); });
  sum = member.Sum({sum})[0];
  if (phase == Phase::kMeasure) {
    if (member.leads()) measure_of(blockIdx.y) = {peak, sum};
    return;
  }
  const float factor = p.log ? logf(sum) : 1 / sum;
  for_values([&](float x, int64_t y) {
    StoreFloats<1>(p.y, y, {p.log ? x - peak - factor : expf(x - peak) * factor});
  });
}

__global__ void __launch_bounds__(kMaxTeamThreads)
    SoftmaxPacks(const __grid_constant__ SoftmaxParams p) {
  const Member<2> member(p.teams);
  const bool live = member.has_values();
  auto at = member.origin();
  for (int64_t& offset : at) offset += live ? member.rank() * kFloatLanes : 0;

  AwaitInputs();
  Floats<kFloatLanes> x = Unpack(Fetch<kFloatLanes>(p.x, at[0]), p.x.dtype);
  float peak = -INFINITY;
  for (const float value : x) peak = fmaxf(peak, value);
  peak = member.Joined(peak, [](float a, float b) { return fmaxf(a, b); });
  float sum = 0;
  for (float& value : x) {
    const float power = expf(value - peak);
    value = p.log ? value - peak : power;
    sum += power;
  }
  sum = member.Sum({live ? sum : 0})[0];
  const float factor = p.log ? logf(sum) : 1 / sum;
  for (float& value : x) value = p.log ? value - factor : value * factor;
  if (live) StoreFloats<kFloatLanes>(p.y, at[1], x);
}

// Deviations are summed from the mean, for a mean of squares loses a small variance.
template <int kLanes>
__global__ void __launch_bounds__(kMaxTeamThreads)
    Normalize(const __grid_constant__ NormalizeParams p) {
  using enum Phase;
  using Lanes = Floats<kLanes>;
  const Member<4, kLanes> member(p.teams);
  const int count = p.teams.values.count;
  const auto count_in = [&](int split) -> float {
    return min(p.teams.span, count - split * p.teams.span);
  };
  const auto moments_of = [&](int split) {
    return reinterpret_cast<float2*>(p.moments) +
           (int64_t{split} * p.teams.groups.count + member.group()) * kLanes;
  };
  const auto for_lanes = [](auto visit) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) visit(lane);
  };
  const auto square = [](float x) { return x * x; };

  // A member reads its parts, values or splits, only once: it measures them from the first.
  float own_count = 0;
  Lanes origin{};
  Lanes offset{};
  Lanes spread{};
  const auto add = [&](int i, float part_count, float2 moments) {
    if (own_count == 0) origin[i] = moments.x;
    offset[i] += part_count * (moments.x - origin[i]);
    spread[i] += moments.y + part_count * square(moments.x - origin[i]);
  };

  AwaitInputs();
  const Lanes first = Unpack(Fetch<kLanes>(p.x, member.origin()[0]), p.x.dtype);
  if (p.phase == kApply) {
    for (int split = member.rank(); split < gridDim.y; split += member.size()) {
      for_lanes([&](int i) { add(i, count_in(split), moments_of(split)[i]); });
      own_count += count_in(split);
    }
  } else {
    member.ForEachFloat(p.x, [&](const Lanes& x, const auto&) {
      for_lanes([&](int i) { add(i, 1, {x[i], 0}); });
      own_count += 1;
    });
  }
  // Means are joined as distances from the group's first value, so that a flat group's is exact.
  const float own_share = 1 / fmaxf(own_count, 1);
  Lanes mean;
  for_lanes([&](int i) { mean[i] = own_count * (origin[i] - first[i]) + offset[i]; });
  mean = member.Sum(mean);
  for_lanes([&](int i) {
    mean[i] = first[i] + mean[i] / (p.phase == kMeasure ? count_in(blockIdx.y) : count);
    const float own_offset = offset[i] * own_share;
    const float distance = origin[i] - mean[i] + own_offset;
    spread[i] += own_count * distance * distance - offset[i] * own_offset;
  });
  spread = member.Sum(spread);
  if (p.phase == kMeasure) {
    if (member.leads()) for_lanes([&](int i) { moments_of(blockIdx.y)[i] = {mean[i], spread[i]}; });
    return;
  }

  Lanes gain;
  for_lanes([&](int i) { gain[i] = rsqrtf(spread[i] / count + p.epsilon); });
  Lanes scale;
  Lanes bias;
  const auto read_affine = [&](const auto& at) {
    const Fetched<kLanes> fetched[] = {Fetch<kLanes>(p.scale, at[2]), Fetch<kLanes>(p.bias, at[3])};
    scale = Unpack(fetched[0], p.scale.dtype);
    bias = Unpack(fetched[1], p.bias.dtype);
  };
  read_affine(member.origin());
  member.ForEachFloat(p.x, [&](Lanes x, const auto& at) {
    if (p.affine_varies) read_affine(at);
    for_lanes([&](int i) { x[i] = (x[i] - mean[i]) * gain[i] * scale[i] + bias[i]; });
    StoreFloats<kLanes>(p.y, at[1], x);
  });
}

template <int kPacks>
__global__ void __launch_bounds__(kMaxTeamThreads)
    NormalizePacks(const __grid_constant__ NormalizeParams p) {
  using Lanes = Floats<kFloatLanes>;
  const Member<4> member(p.teams);
  const auto live = [&](int pack) {
    return member.has_values() && member.rank() + pack * member.size() < p.teams.values.count;
  };
  const auto offset = [&](int view, int pack) {
    return member.origin()[view] +
           (live(pack) ? (member.rank() + pack * member.size()) * kFloatLanes : 0);
  };
  const auto for_packs = [](auto visit) {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) visit(pack);
  };
  const float share = 1 / static_cast<float>(p.teams.values.count * kFloatLanes);

  AwaitInputs();
  Fetched<kFloatLanes> fetched[kPacks][3];
  for_packs([&](int pack) { fetched[pack][0] = Fetch<kFloatLanes>(p.x, offset(0, pack)); });
  const auto fetch_affine = [&](int pack) {
    fetched[pack][1] = Fetch<kFloatLanes>(p.scale, offset(2, pack));
    fetched[pack][2] = Fetch<kFloatLanes>(p.bias, offset(3, pack));
  };
  fetch_affine(0);
  Lanes x[kPacks];
  float sum = 0;
  for_packs([&](int pack) {
    x[pack] = Unpack(fetched[pack][0], p.x.dtype);
    for (const float value : x[pack]) sum += live(pack) ? value : 0;
  });
  const float mean = member.Sum({sum})[0] * share;
  // The deviations' own mean is what rounding left in the mean, which a flat row would magnify.
  float2 own = {0, 0};
  for_packs([&](int pack) {
    for (float& value : x[pack]) {
      value = live(pack) ? value - mean : 0;
      own = {own.x + value, own.y + value * value};
    }
  });
  const float2 sums =
      member.Joined(own, [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; });
  const float drift = sums.x * share;
  const float gain = rsqrtf(fmaxf(sums.y * share - drift * drift, 0) + p.epsilon);
  for_packs([&](int pack) {
    if (pack + 1 < kPacks) fetch_affine(pack + 1);
    const Lanes scale = Unpack(fetched[pack][1], p.scale.dtype);
    const Lanes bias = Unpack(fetched[pack][2], p.bias.dtype);
    for (int i = 0; i < kFloatLanes; ++i)
      x[pack][i] = (x[pack][i] - drift) * gain * scale[i] + bias[i];
    if (live(pack)) StoreFloats<kFloatLanes>(p.y, offset(1, pack), x[pack]);
  });
}

}  // namespace

auto ReduceKernel(Reduction reduction, DType dtype, int lanes) -> void (*)(ReduceParams) {
  if (reduction == Reduction::kArgMax || reduction == Reduction::kArgMin) {
    return IsFloat(dtype) ? Find<float> : Find<int64_t>;
  }
  if (!IsFloat(dtype)) return ReduceIntegers;
  if (CombinerOf(reduction) == Function::kAdd) {
    return lanes == 1 ? ReduceFloats<1, true> : ReduceFloats<kFloatLanes, true>;
  }
  return lanes == 1 ? ReduceFloats<1, false> : ReduceFloats<kFloatLanes, false>;
}

auto SoftmaxKernel(bool one_round) -> void (*)(SoftmaxParams) {
  return one_round ? Softmax<true> : Softmax<false>;
}

auto NormalizeKernel(int lanes) -> void (*)(NormalizeParams) {
  return lanes == 1 ? Normalize<1> : Normalize<kFloatLanes>;
}

auto SoftmaxPacksKernel() -> void (*)(SoftmaxParams) { return SoftmaxPacks; }

auto NormalizePacksKernel(int packs) -> void (*)(NormalizeParams) {
  return KernelInRow<kMostPacksEach>(
      packs - 1, [](auto row) { return &NormalizePacks<decltype(row)::value + 1>; });
}

}  // namespace convlane::cuda
