#include "kernels/cuda/conv/wgmma_schedule.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/conv/wgmma_cost.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

constexpr int kSwizzleAlignment = 1024;
constexpr int kReservedSharedBytes = 1024;  // The driver's, for each block.
constexpr int kMostHaloBytes = 40 * 1024;
// Waiting on a stage costs a warpgroup about this much, so a stage should hold more work.
constexpr int kStageClocks = 256;

enum class Team : uint8_t { kAlone, kSharing, kAlternating };

// Blocks a multiprocessor: those that run, and those that its shared memory is divided among.
// Room to spare lets the next layer load its weights while this one runs.
struct Residency {
  int running;
  int fitting;
};
constexpr std::array<Residency, 4> kResidencies = {{{1, 2}, {1, 1}, {2, 2}, {3, 3}}};

struct Choice {
  int tile_index;
  Team team;
  Load load;
  int splits;
  Residency residency;
};

bool CanLoadIm2col(const Problem& problem) {
  const int limit = problem.spatial_axes() == 3 ? 16 : 128;
  return std::ranges::all_of(problem.op.windows, [&](const Window& window) {
    const int reach = window.span() - 1;
    const int upper_corner = window.pad_after() - reach;
    return window.stride() <= 8 && window.pad_before() <= limit && reach < 2 * limit &&
           upper_corner >= -limit && upper_corner < limit;
  });
}

uint32_t DescriptorLayout(int row_bytes, int group_pitch) {
  const uint32_t swizzle = 8 - std::countr_zero(static_cast<unsigned>(row_bytes));  // 128 is 1.
  return swizzle << 30 | group_pitch >> 4;
}

// The parts of the arguments that follow from the problem and the load alone.
WgmmaParams CommonParams(const Problem& problem, const WeightLayout& layout, Load load) {
  WgmmaParams p{.epilogue = EpilogueOf(problem, layout.sections),
                .geometry = problem.geometry(),
                .sections = layout.sections,
                .reverse = problem.reverse,
                .load = load,
                .slab_channels = layout.slab_channels,
                .row_bytes = layout.slab_channels * layout.element_bytes()};
  const Axis& across = p.geometry.axes[0];
  const Axis& down = p.geometry.axes[1];
  if (load == Load::kHalo) {
    p.patches_across = Divisor(CeilDiv(across.out.value(), kPatchSide));
    p.patches_down = Divisor(CeilDiv(down.out.value(), kPatchSide));
    p.subtiles = problem.batch() * p.patches_across.value() * p.patches_down.value();
    p.group_pitch = HaloSide(across) * p.row_bytes;
    p.subtile_pitch = RoundUp(p.group_pitch * HaloSide(down), kSwizzleAlignment);
  } else {
    p.loads_per_slab = Divisor(p.geometry.taps);
    p.subtiles = static_cast<int>(CeilDiv(int64_t{p.geometry.pixels}, kSubtilePixels));
    p.group_pitch = 8 * p.row_bytes;
    p.subtile_pitch = kSubtilePixels * p.row_bytes;
  }
  p.input_layout = DescriptorLayout(p.row_bytes, p.group_pitch);
  p.weight_layout = DescriptorLayout(p.row_bytes, 8 * p.row_bytes);
  return p;
}

// The least divisor of `count` that is `wanted` or more, or else the greatest up to `most`.
int DivisorNear(int count, int wanted, int most) {
  int best = 1;
  for (int divisor = 2; best < wanted && divisor <= most; ++divisor) {
    if (count % divisor == 0) best = divisor;
  }
  return best;
}

// Groups the sum's terms into steps, and notes where each term's input lies in its stage.
void CutIntoSteps(WgmmaParams& p, const WgmmaTile& tile, const WeightLayout& layout, int room) {
  const int taps = p.geometry.taps;
  const int weight_bytes = tile.channels * layout.planes() * p.row_bytes;
  const int wanted_terms = CeilDiv(kStageClocks, TermClocks(tile, p.row_bytes));
  if (p.load == Load::kHalo) {
    p.loads_per_step = 1;
    p.terms_per_step = taps;
    p.terms_per_weight_stage = DivisorNear(taps, wanted_terms, room / 6 / weight_bytes);
    const Axis& across = p.geometry.axes[0];
    const auto offset = [&](int tap) {
      const auto [row, column] = across.taps.Divide(tap);
      return row * p.geometry.axes[1].dilation * p.group_pitch +
             column * across.dilation * p.row_bytes;
    };
    for (int tap = 0; tap < taps; ++tap) p.term_shifts[tap] = (offset(tap + 1) - offset(tap)) / 16;
    const int halo_bytes = p.group_pitch * HaloSide(p.geometry.axes[1]);
    p.input_stages.bytes = p.subtiles_per_tile * halo_bytes;
  } else {
    const int terms = layout.slabs() * taps;
    const int input_bytes = p.subtiles_per_tile * p.subtile_pitch;
    const int splits = p.splits.value();
    const int most = std::min({9, terms / splits, room / 3 / (input_bytes + weight_bytes)});
    p.terms_per_step =
        DivisorNear(terms % splits == 0 ? terms / splits : terms, wanted_terms, most);
    p.loads_per_step = p.terms_per_weight_stage = p.terms_per_step;
    std::fill_n(p.term_shifts, p.terms_per_step, input_bytes / 16);
    p.input_stages.bytes = p.loads_per_step * input_bytes;
  }
  p.steps = layout.slabs() * taps / p.terms_per_step;
  p.weight_stages_per_step = p.terms_per_step / p.terms_per_weight_stage;
  p.input_stages.pitch = p.loads_per_step * p.subtiles_per_tile * p.subtile_pitch;
  p.weight_stages.pitch = p.weight_stages.bytes = p.terms_per_weight_stage * weight_bytes;

  const int last_channels = layout.sections.in_channels - (layout.slabs() - 1) * p.slab_channels;
  const unsigned last_bytes = RoundUp(last_channels * layout.element_bytes(), 32);
  p.short_bytes = static_cast<int>(std::bit_ceil(last_bytes));
  const bool is_short = p.short_bytes < 128 && !tile.IsLarge();
  p.short_step = is_short ? CeilDiv((layout.slabs() - 1) * taps, p.terms_per_step) : p.steps;
}

// Divides `room` between input and weights. Weights that fit are loaded only once.
bool CountStages(WgmmaParams& p, int tiles_per_walker, int room) {
  Stages& input = p.input_stages;
  Stages& weights = p.weight_stages;
  const int steps = CeilDiv(p.steps, p.splits.value());
  const int64_t input_loads = int64_t{steps} * tiles_per_walker;
  const int64_t weight_loads = int64_t{steps} * p.weight_stages_per_step;
  const auto fitting = [](const Stages& stages, int64_t bytes, int64_t loads) {
    return static_cast<int>(std::min<int64_t>({bytes / stages.pitch, loads, kMaxStages}));
  };
  const int least_input = fitting(input, room, std::min<int64_t>(input_loads, 2));
  const int wanted_input =
      p.load == Load::kHalo ? least_input : fitting(input, room, std::min<int64_t>(input_loads, 3));

  weights.count = fitting(weights, room - wanted_input * input.pitch, weight_loads);
  weights.refilled = weights.count < weight_loads ? 1 : 0;
  if (weights.refilled != 0 && p.load != Load::kHalo) {
    weights.count = std::min(room / (input.pitch + weights.pitch), kMaxStages);
  }
  input.count = fitting(input, room - weights.count * weights.pitch, input_loads);
  input.refilled = input.count < input_loads ? 1 : 0;
  // A stage is freed only once the next one's products have started.
  if (input.count <= input.refilled || weights.count <= weights.refilled) return false;
  input.divisor = Divisor(input.count);
  weights.divisor = Divisor(weights.count);
  return true;
}

std::optional<WgmmaSchedule> ScheduleOf(const Choice& choice, const WgmmaParams& common,
                                        const WeightLayout& layout, const Target& target) {
  WgmmaSchedule schedule{.tile_index = choice.tile_index, .params = common};
  const WgmmaTile& tile = schedule.tile();
  WgmmaParams& p = schedule.params;
  p.warpgroups = choice.team == Team::kAlone ? 1 : 2;
  p.alternate = choice.team == Team::kAlternating;
  p.subtiles_per_tile = tile.subtiles * (choice.team == Team::kSharing ? 2 : 1);
  p.tiles = CeilDiv(p.subtiles, p.subtiles_per_tile);
  p.splits = Divisor(choice.splits);
  p.tiles_per_section = Divisor(CeilDiv(p.sections.packed_rows, tile.channels));
  schedule.channel_tiles = p.sections.count * p.tiles_per_section.value();

  const int slots = target.multiprocessors * choice.residency.running;
  schedule.walkers = std::clamp(slots / schedule.channel_tiles / choice.splits, 1, p.tiles);
  const int blocks = schedule.walkers * schedule.channel_tiles * choice.splits;
  const int tiles_per_walker = CeilDiv(p.tiles, schedule.walkers);
  if (blocks <= slots - target.multiprocessors) return std::nullopt;
  if (choice.splits > 1 && (tiles_per_walker > 1 || blocks > slots)) return std::nullopt;
  if (p.alternate && tiles_per_walker == 1) return std::nullopt;

  const int chunks = 4 * tile.channels / kChunkChannels;
  const int inbox_bytes = CeilDiv(chunks, choice.splits) * (choice.splits - 1) * kPartialBytes;
  const int scatter_bytes =
      p.epilogue.stores == Stores::kScattered ? 4 * p.warpgroups * kScatterBytes : 0;
  const int budget =
      (target.shared_bytes_per_block + kReservedSharedBytes) / choice.residency.fitting -
      kReservedSharedBytes;
  const int room = budget - inbox_bytes - scatter_bytes - 8 * kBarrierCount;
  CutIntoSteps(p, tile, layout, room);
  if (p.steps < choice.splits || !CountStages(p, tiles_per_walker, room)) return std::nullopt;

  p.weight_stages.offset = p.input_stages.count * p.input_stages.pitch;
  p.inbox_offset = p.weight_stages.offset + p.weight_stages.count * p.weight_stages.pitch;
  p.scatter_offset = p.inbox_offset + inbox_bytes;
  p.barrier_offset = p.scatter_offset + scatter_bytes;
  p.input_stages.barrier_offset = p.barrier_offset + 8 * kInputFull;
  p.weight_stages.barrier_offset = p.barrier_offset + 8 * kWeightsFull;
  schedule.shared_bytes = p.barrier_offset + 8 * kBarrierCount;
  schedule.clocks = EstimateClocks(schedule, target);
  return schedule;
}

std::vector<Choice> ChoicesFor(Load load, const WeightLayout& layout) {
  std::vector<Choice> choices;
  for (int index = 0; index < std::ssize(kWgmmaTiles); ++index) {
    const WgmmaTile& tile = kWgmmaTiles[index];
    if (tile.is_half != (layout.kind == WeightLayout::Kind::kHalf)) continue;
    if (2 * tile.channels > 3 * layout.sections.packed_rows) continue;
    if (tile.IsLarge() && layout.slab_channels * layout.element_bytes() < 128) continue;
    for (const Team team : {Team::kAlone, Team::kSharing, Team::kAlternating}) {
      if (tile.IsLarge() && team == Team::kAlone) continue;
      // What the registers allow.
      const int most_running = (team == Team::kAlone ? 2 : 1) + (tile.IsSmall() ? 1 : 0);
      for (const Residency& residency : kResidencies) {
        if (residency.fitting > most_running) continue;
        for (const int splits : {1, 2, 3, 4, 6, 8}) {
          if (splits > 1 && (team != Team::kAlone || !tile.CanSplit())) continue;
          choices.push_back({index, team, load, splits, residency});
        }
      }
    }
  }
  return choices;
}

}  // namespace

std::string WgmmaSchedule::Name() const {
  constexpr std::array kLoads = {"rows", "halo", "im2col", "im2col"};
  const int splits = params.splits.value();
  return absl::StrCat("wgmma ", kLoads[static_cast<int>(params.load)], " ",
                      params.subtiles_per_tile * kSubtilePixels, "x", tile().channels,
                      params.warpgroups == 1 ? "" : (params.alternate ? " alternating" : " shared"),
                      splits > 1 ? absl::StrCat(" split ", splits) : "", ", ",
                      walkers * channel_tiles * splits, " blocks of ", CeilDiv(shared_bytes, 1024),
                      " KiB");
}

WeightLayout WgmmaWeightLayout(const Problem& problem) {
  const Sections sections = JoinedSections(problem);
  const unsigned channels = std::min(sections.in_channels, 64);
  const int row_bytes =
      std::clamp(static_cast<int>(std::bit_ceil(channels)) * problem.element_bytes(), 32, 128);
  return {.kind = problem.is_half() ? WeightLayout::Kind::kHalf : WeightLayout::Kind::kSplitTf32,
          .sections = sections,
          .taps = problem.geometry().taps,
          .slab_channels = row_bytes / problem.element_bytes(),
          .step_elements = row_bytes / problem.element_bytes()};
}

int HaloSide(const Axis& axis) { return kPatchSide + (axis.taps.value() - 1) * axis.dilation; }

std::vector<Load> PossibleLoads(const Problem& problem) {
  if (problem.spatial_axes() > 3) return {};
  const Windows& windows = problem.op.windows;
  const Geometry geometry = problem.geometry();
  const bool unit_strides = std::ranges::all_of(windows, [](auto& w) { return w.stride() == 1; });
  const bool unpadded =
      std::ranges::all_of(windows, [](auto& w) { return w.pad_before() + w.pad_after() == 0; });
  if (geometry.taps == 1 && unit_strides && unpadded && problem.input.view.PixelStride()) {
    return {Load::kRows};
  }
  std::vector<Load> loads;
  if (CanLoadIm2col(problem))
    loads.push_back(windows.size() == 3 ? Load::kIm2col3d : Load::kIm2col2d);
  if (windows.size() == 2 && unit_strides && geometry.taps > 1 && geometry.taps <= kMaxStepTerms &&
      std::max(windows[0].span(), windows[1].span()) < 64 &&
      HaloSide(geometry.axes[0]) * HaloSide(geometry.axes[1]) * 128 <= kMostHaloBytes) {
    loads.push_back(Load::kHalo);
  }
  return loads;
}

std::vector<WgmmaSchedule> RankWgmmaSchedules(const Problem& problem, const Target& target) {
  const WeightLayout layout = WgmmaWeightLayout(problem);
  std::vector<WgmmaSchedule> schedules;
  for (const Load load : PossibleLoads(problem)) {
    const WgmmaParams common = CommonParams(problem, layout, load);
    for (const Choice& choice : ChoicesFor(load, layout)) {
      const std::optional<WgmmaSchedule> schedule = ScheduleOf(choice, common, layout, target);
      if (!schedule) continue;
      // A small problem comes out the same under several residencies.
      const auto same = [&](const WgmmaSchedule& other) {
        return other.clocks == schedule->clocks && other.Name() == schedule->Name();
      };
      if (std::ranges::none_of(schedules, same)) schedules.push_back(*schedule);
    }
  }
  std::ranges::stable_sort(schedules, {}, &WgmmaSchedule::clocks);
  return schedules;
}

}  // namespace convlane::cuda::conv
