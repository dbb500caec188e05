#include "kernels/cuda/conv/wgmma/schedule.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/conv/wgmma/cost.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

constexpr int kSwizzleAlignment = 1024;
constexpr int kMostHaloBytes = 64 * 1024;
constexpr double kLongClocks = 6000;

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
  int burst;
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

bool CanLoadHalo(const Problem& problem) {
  const Windows& windows = problem.op.windows;
  const Geometry geometry = problem.geometry();
  return windows.size() == 2 && problem.HasUnitStrides() && geometry.taps > 1 &&
         std::max(windows[0].span(), windows[1].span()) < 64 &&
         HaloSide(geometry.axes[0]) * HaloSide(geometry.axes[1]) * 128 <= kMostHaloBytes;
}

// The parts of the arguments that follow from the problem and the load alone.
WgmmaParams CommonParams(const Problem& problem, const WeightLayout& layout, Load load) {
  WgmmaParams p{.load = load,
                .sections = layout.sections,
                .slab_channels = layout.slab_channels,
                .row_bytes = layout.slab_channels * layout.element_bytes(),
                .epilogue = EpilogueOf(problem, layout.sections),
                .geometry = problem.geometry()};
  if (problem.shortcut) {
    p.first_shortcut_channel = layout.first_shortcut_channel;
    p.geometry = problem.shortcut->geometry();  // The first input needs none.
  }
  const Axis& across = p.geometry.axes[0];
  const Axis& down = p.geometry.axes[1];
  if (load == Load::kHalo) {
    p.patches_across = Divisor(CeilDiv(across.out.value(), kPatchSide));
    p.patches_down = Divisor(CeilDiv(down.out.value(), kPatchSide));
    p.subtiles = problem.batch() * p.patches_across.value() * p.patches_down.value();
    p.group_pitch = HaloSide(across) * p.row_bytes;
    p.subtile_units = RoundUp(p.group_pitch * HaloSide(down), kSwizzleAlignment) / 16;
  } else {
    p.taps = Divisor(p.geometry.taps);
    p.subtiles = static_cast<int>(CeilDiv(int64_t{p.geometry.pixels}, kSubtilePixels));
    p.group_pitch = 8 * p.row_bytes;
    p.subtile_units = kSubtilePixels * p.row_bytes / 16;
  }
  p.input_layout = DescriptorLayout(p.row_bytes, p.group_pitch);
  return p;
}

// Groups the sum's terms into steps, and notes where each term's input lies in its stage.
bool CutIntoSteps(WgmmaParams& p, const WgmmaTile& tile, const WeightLayout& layout) {
  const int burst = kBursts[p.burst].terms;
  const int taps = p.geometry.taps;
  const int terms = layout.slabs() * taps;
  const int tile_units = p.subtiles_per_tile * p.subtile_units;
  if (p.load == Load::kHalo) {
    const Axis& across = p.geometry.axes[0];
    const int width = across.taps.value();
    const bool in_rows = width % burst == 0;
    if (!in_rows && (width != 3 || burst % 3 != 0 || taps % burst != 0)) return false;
    const auto units = [&](int tap) {
      return (tap / width * p.geometry.axes[1].dilation * p.group_pitch +
              tap % width * across.dilation * p.row_bytes) /
             16;
    };
    p.bursts_per_row = CeilDiv(width, burst);
    p.burst_units = units(burst);
    p.row_end_units = units(p.bursts_per_row * burst) - units((p.bursts_per_row - 1) * burst);
    p.term_units = units(1);
    p.three_terms_units = units(3);
    p.terms_per_step = taps;
    p.input_stages.bytes = p.subtiles_per_tile * p.group_pitch * HaloSide(p.geometry.axes[1]);
  } else {
    if (terms % burst != 0) return false;
    p.term_units = tile_units;
    p.three_terms_units = 3 * tile_units;
    p.terms_per_step = burst;
    p.input_stages.bytes = burst * tile_units * 16;
  }
  p.steps = terms / p.terms_per_step;
  p.terms_per_weight_stage = burst;
  p.weight_stages_per_step = p.terms_per_step / burst;
  p.input_stages.pitch_units = (p.load == Load::kHalo ? 1 : burst) * tile_units;
  p.weight_stages.bytes = burst * tile.channels * layout.planes() * p.row_bytes;
  p.weight_stages.pitch_units = p.weight_stages.bytes / 16;
  return p.steps >= p.splits.value();
}

// Divides `room` between input and weights. Weights that fit are loaded only once.
bool CountStages(WgmmaParams& p, int tiles_per_walker, int room) {
  Stages& input = p.input_stages;
  Stages& weights = p.weight_stages;
  const int steps = CeilDiv(p.steps, p.splits.value());
  const int64_t input_loads = int64_t{steps} * tiles_per_walker;
  const int64_t weight_loads = int64_t{steps} * p.weight_stages_per_step;
  const auto fitting = [](const Stages& stages, int64_t bytes, int64_t loads) {
    return static_cast<int>(std::min<int64_t>({bytes / stages.Pitch(), loads, kMaxStages}));
  };
  const int least_input = fitting(input, room, std::min<int64_t>(input_loads, 2));
  const int wanted_input =
      p.load == Load::kHalo ? least_input : fitting(input, room, std::min<int64_t>(input_loads, 3));

  weights.count = fitting(weights, room - wanted_input * input.Pitch(), weight_loads);
  weights.refilled = weights.count < weight_loads ? 1 : 0;
  if (weights.refilled != 0 && p.load != Load::kHalo) {
    weights.count = std::min(room / (input.Pitch() + weights.Pitch()), kMaxStages);
  }
  input.count = fitting(input, room - weights.count * weights.Pitch(), input_loads);
  input.refilled = input.count < input_loads ? 1 : 0;
  // A stage is freed only once the next one's products have started.
  if (input.count <= input.refilled || weights.count <= weights.refilled) return false;
  input.divisor = Divisor(input.count);
  weights.divisor = Divisor(weights.count);
  return true;
}

std::optional<WgmmaSchedule> ScheduleOf(const Choice& choice, WgmmaSchedule schedule,
                                        const WeightLayout& layout, bool reverse,
                                        const Target& target) {
  schedule.tile_index = choice.tile_index;
  const WgmmaTile& tile = schedule.tile();
  WgmmaParams& p = schedule.params;
  p.warpgroups = choice.team == Team::kAlone ? 1 : 2;
  p.alternate = choice.team == Team::kAlternating;
  p.subtiles_per_tile = tile.subtiles * (choice.team == Team::kSharing ? 2 : 1);
  p.tiles = CeilDiv(p.subtiles, p.subtiles_per_tile);
  p.first_subtile = reverse ? (p.tiles - 1) * p.subtiles_per_tile : 0;
  p.subtile_step = reverse ? -p.subtiles_per_tile : p.subtiles_per_tile;
  p.burst = choice.burst;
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
  const Ending last_ending = (schedule.tail.bytes > 0 ? schedule.tail.epilogue : p.epilogue).ending;
  const int scatter_bytes =
      last_ending == Ending::kScattered ? 4 * p.warpgroups * kScatterBytes : 0;
  const int budget =
      (target.shared_bytes_per_block + kReservedSharedBytes) / choice.residency.fitting -
      kReservedSharedBytes;
  const int header_bytes = RoundUp(TailOffset(tile) + schedule.tail.bytes, kSwizzleAlignment);
  const int room = budget - header_bytes - inbox_bytes - scatter_bytes;
  if (room <= 0 || !CutIntoSteps(p, tile, layout) || !CountStages(p, tiles_per_walker, room))
    return std::nullopt;

  const auto end_units = [](const Stages& stages) {
    return stages.first_units + stages.count * stages.pitch_units;
  };
  p.input_stages.first_units = header_bytes / 16;
  p.weight_stages.first_units = end_units(p.input_stages);
  p.inbox_offset = end_units(p.weight_stages) * 16;
  p.scatter_offset = p.inbox_offset + inbox_bytes;
  schedule.shared_bytes = p.scatter_offset + scatter_bytes;
  schedule.clocks = EstimateClocks(schedule, target);
  // Blocks start as soon as there is room, so two may land on one multiprocessor while the previous
  // layer still fills the others. For long blocks that costs more than an early start saves.
  if (blocks <= target.multiprocessors && schedule.clocks > kLongClocks) {
    schedule.shared_bytes = std::max(schedule.shared_bytes, target.shared_bytes_per_block / 2 + 1);
    schedule.clocks = EstimateClocks(schedule, target);
  }
  return schedule;
}

void AddTeams(Choice choice, std::vector<Choice>& choices) {
  const WgmmaTile& tile = kWgmmaTiles[choice.tile_index];
  for (const Team team : {Team::kAlone, Team::kSharing, Team::kAlternating}) {
    if (tile.IsLarge() && team == Team::kAlone) continue;
    // What the registers allow.
    const int most_fitting = (team == Team::kAlone ? 2 : 1) + (tile.IsSmall() ? 1 : 0);
    for (const Residency& residency : kResidencies) {
      if (residency.fitting > most_fitting) continue;
      for (const int splits : {1, 2, 3, 4, 6, 8}) {
        if (splits > 1 && (team != Team::kAlone || !tile.CanSplit())) continue;
        choice.team = team, choice.residency = residency, choice.splits = splits;
        choices.push_back(choice);
      }
    }
  }
}

std::vector<Choice> ChoicesFor(const WeightLayout& layout, std::optional<int> only_tile) {
  std::vector<Choice> choices;
  for (int index = 0; index < std::ssize(kWgmmaTiles); ++index) {
    const WgmmaTile& tile = kWgmmaTiles[index];
    if (tile.dtype != layout.dtype) continue;
    if (only_tile ? index != *only_tile : 2 * tile.channels > 3 * layout.sections.packed_rows)
      continue;
    for (int burst = 0; burst < kBurstCount; ++burst) {
      const bool fits = kBursts[burst].row_bytes == layout.slab_channels * layout.element_bytes();
      if (fits && tile.Has(kBursts[burst]))
        AddTeams({.tile_index = index, .burst = burst}, choices);
    }
  }
  return choices;
}

}  // namespace

std::string WgmmaSchedule::Name() const {
  constexpr std::array kLoads = {"rows", "shortcut", "halo", "im2col", "im2col"};
  const int splits = params.splits.value();
  return absl::StrCat("wgmma ", kLoads[static_cast<int>(params.load)], " ",
                      params.subtiles_per_tile * kSubtilePixels, "x", tile().channels,
                      params.warpgroups == 1 ? "" : (params.alternate ? " alternating" : " shared"),
                      splits > 1 ? absl::StrCat(" split ", splits) : "", ", ",
                      walkers * channel_tiles * splits, " blocks of ", CeilDiv(shared_bytes, 1024),
                      " KiB, bursts of ", params.terms_per_weight_stage,
                      tail.bytes > 0 ? ", with a tail" : "");
}

WeightLayout WgmmaWeightLayout(const Problem& problem) {
  Sections sections = JoinedSections(problem);
  const int shortcut_channels = problem.shortcut ? problem.shortcut->in_channels() : 0;
  const auto padded = [&](int row_bytes) {
    return RoundUp(int64_t{sections.in_channels} * problem.element_bytes(), row_bytes) +
           RoundUp(int64_t{shortcut_channels} * problem.element_bytes(), row_bytes);
  };
  // The copy engine takes as long over a short row as a long one, so narrower slabs must be no more
  // in number, unless a halo makes loads rare and they save many products.
  const int64_t most_quarters = CanLoadHalo(problem) ? 3 : 2;
  int row_bytes = 128;
  while (row_bytes > 32 && 4 * padded(row_bytes / 2) <= most_quarters * padded(row_bytes))
    row_bytes /= 2;
  const int slab_channels = row_bytes / problem.element_bytes();
  const int first_shortcut_channel =
      problem.shortcut ? RoundUp(sections.in_channels, slab_channels) : 0;
  if (problem.shortcut) sections.in_channels = first_shortcut_channel + shortcut_channels;
  return {.dtype = problem.dtype(),
          .kind = problem.dtype() == DType::kFloat32 ? WeightLayout::Kind::kSplitTf32
                                                     : WeightLayout::Kind::kTensorCores,
          .sections = sections,
          .taps = problem.geometry().taps,
          .slab_channels = slab_channels,
          .step_elements = slab_channels,
          .first_shortcut_channel = first_shortcut_channel,
          .normalizes = problem.normalization.has_value()};
}

std::optional<int> TileForTail(const Problem& problem) {
  if (problem.dtype() != DType::kFloat16 || problem.groups() > 1) return std::nullopt;
  for (int index = 0; index < std::ssize(kWgmmaTiles); ++index) {
    const WgmmaTile& tile = kWgmmaTiles[index];
    if (tile.TakesTail() && tile.channels >= problem.out_channels()) return index;
  }
  return std::nullopt;
}

int HaloSide(const Axis& axis) { return kPatchSide + (axis.taps.value() - 1) * axis.dilation; }

std::vector<Load> PossibleLoads(const Problem& problem) {
  if (problem.spatial_axes() > 3) return {};
  const Windows& windows = problem.op.windows;
  const bool unpadded =
      std::ranges::all_of(windows, [](auto& w) { return w.pad_before() + w.pad_after() == 0; });
  if (problem.geometry().taps == 1 && problem.HasUnitStrides() && unpadded &&
      problem.input.view.PixelStride()) {
    return {problem.shortcut ? Load::kShortcut : Load::kRows};
  }
  std::vector<Load> loads;
  if (CanLoadIm2col(problem)) {
    loads.push_back(windows.size() == 3 ? Load::kIm2col3d : Load::kIm2col2d);
  }
  if (CanLoadHalo(problem)) loads.push_back(Load::kHalo);
  return loads;
}

std::vector<WgmmaSchedule> RankWgmmaSchedules(const Problem& problem, const Target& target,
                                              const Tail& tail) {
  const WeightLayout layout = WgmmaWeightLayout(problem);
  std::vector<WgmmaSchedule> schedules;
  for (const Load load : PossibleLoads(problem)) {
    const WgmmaSchedule common{.params = CommonParams(problem, layout, load), .tail = tail};
    for (const Choice& choice :
         ChoicesFor(layout, tail.bytes > 0 ? TileForTail(problem) : std::nullopt)) {
      if ((tail.bytes > 0 || layout.normalizes) && choice.splits > 1) continue;
      if (layout.normalizes && !kBursts[choice.burst].CanNormalize()) continue;
      const std::optional<WgmmaSchedule> schedule =
          ScheduleOf(choice, common, layout, problem.reverse, target);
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
