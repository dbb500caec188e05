#include "kernels/cuda/conv/weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda::conv {
namespace {

// A tile that is wider than its section reads this far past the last row, and stores none of it.
// A share of a split sum that must not add the bias reads these zeros too.
constexpr int kSpareRows = 256;

constexpr std::array<int, kChunkChannels> kColumnOfChannel = [] {
  std::array<int, kChunkChannels> columns{};
  for (int column = 0; column < kChunkChannels; ++column) columns[ChannelOfColumn(column)] = column;
  return columns;
}();

int64_t ColumnOf(int64_t channel) {
  return channel - channel % kChunkChannels + kColumnOfChannel[channel % kChunkChannels];
}

float NearestTf32(float x) {
  constexpr uint32_t kKept = 0xFFFFE000;
  const auto bits = std::bit_cast<uint32_t>(x);
  const auto rounded = std::bit_cast<float>((bits + 0x1000) & kKept);
  return std::isfinite(rounded) ? rounded : std::bit_cast<float>(bits & kKept);
}

// Where each (input channel of a section, tap) lies in a row, in elements.
std::vector<int64_t> TermOffsets(const WeightLayout& layout) {
  const int64_t step_pitch = layout.planes() * layout.rows() * layout.step_elements;
  std::vector<int64_t> offsets;
  offsets.reserve(int64_t{layout.sections.in_channels} * layout.taps);
  for (int source = 0; source < layout.sections.in_channels; ++source) {
    const int64_t channel = layout.follows_product ? ColumnOf(source) : source;
    for (int64_t tap = 0; tap < layout.taps; ++tap) {
      const int64_t slab = channel / layout.slab_channels;
      const int64_t term =
          (slab * layout.taps + tap) * layout.slab_channels + channel % layout.slab_channels;
      offsets.push_back(term / layout.step_elements * step_pitch + term % layout.step_elements);
    }
  }
  return offsets;
}

// Writes the weights, and adds to the bias. `gain` is 1 but for FP16.
void Pack(const WeightLayout& layout, int groups, int first_channel, float gain,
          const Tensor& weights, const Tensor& bias, std::span<std::byte> packed) {
  const Sections& sections = layout.sections;
  const std::vector<int64_t> offsets = TermOffsets(layout);
  const int64_t group_in_channels = weights.shape()[1];
  const int64_t terms = group_in_channels * layout.taps;
  const int64_t plane_pitch = layout.rows() * layout.step_elements;
  auto* biases = reinterpret_cast<float*>(packed.data());
  std::byte* matrix = packed.data() + layout.weights_offset();

  for (int channel = 0; channel < sections.all_out_channels; ++channel) {
    int64_t row = int64_t{channel / sections.out_channels} * sections.packed_rows +
                  channel % sections.out_channels;
    const float channel_bias = bias.values<float>()[channel] * gain;
    if (layout.kind == WeightLayout::Kind::kPlain) {
      biases[row] += channel_bias;
    } else {
      row = ColumnOf(row);
      biases[BiasOfRow(row)] = biases[BiasOfRow(row) + 2] += channel_bias;
    }
    const int group = channel / (sections.all_out_channels / groups);
    const int64_t* to =
        &offsets[(first_channel + group * group_in_channels % sections.in_channels) * layout.taps];
    const float* from = weights.values<float>().data() + channel * terms;
    Half* halves = reinterpret_cast<Half*>(matrix) + row * layout.step_elements;
    float* floats = reinterpret_cast<float*>(matrix) + row * layout.step_elements;
    for (int64_t i = 0; i < terms; ++i) {
      if (layout.dtype == DType::kFloat16) {
        halves[to[i]] = static_cast<Half>(from[i] * gain);
      } else if (layout.planes() == 1) {
        floats[to[i]] = from[i];
      } else {
        floats[to[i]] = NearestTf32(from[i]);
        floats[to[i] + plane_pitch] = NearestTf32(from[i] - floats[to[i]]);
      }
    }
  }
}

// `constants` are the weights and the bias, and then the normalisation's scale and shift.
void PackNormalizing(const WeightLayout& layout, std::span<const Tensor> constants,
                     std::span<std::byte> packed) {
  constexpr int kPeakExponent = 14;
  const int channels = layout.sections.in_channels;
  const auto by_channel = [&](const Tensor& tensor) {
    std::vector<float> values = tensor.ToFloats();
    values.resize(channels, values[0]);
    return values;
  };
  const std::vector<float> scale = by_channel(constants[2]);
  const std::vector<float> shift = by_channel(constants[3]);
  Tensor weights(constants[0].type());
  const std::span<float> scaled = weights.mutable_values<float>();
  float peak = 0;
  for (size_t first = 0; first < scaled.size(); first += channels) {
    const float* given = &constants[0].values<float>()[first];
    for (int i = 0; i < channels; ++i) {
      scaled[first + i] = given[i] * scale[i];
      peak = std::max(peak, std::abs(scaled[first + i]));
    }
  }
  const int exponent = std::isnormal(peak) ? kPeakExponent - std::ilogb(peak) : 0;
  const float gain = std::ldexp(1.0F, std::min(exponent, Conv::kMaxWeightExponent));
  Pack(layout, 1, 0, gain, weights, constants[1], packed);

  auto* biases = reinterpret_cast<float*>(packed.data());
  for (int64_t filter = 0; filter < layout.sections.out_channels; ++filter) {
    const float* given = &constants[0].values<float>()[filter * channels];
    double bias = constants[1].values<float>()[filter];
    double total = 0;
    for (int i = 0; i < channels; ++i) {
      bias += double{given[i]} * shift[i];
      total += static_cast<float>(static_cast<Half>(scaled[filter * channels + i] * gain));
    }
    float* pair = biases + BiasOfRow(ColumnOf(filter));
    pair[0] = static_cast<float>(bias);
    pair[2] = static_cast<float>(total);
  }
  biases[BiasOfRow(layout.rows())] = 1 / gain;
}

}  // namespace

int WeightLayout::slabs() const { return CeilDiv(sections.in_channels, slab_channels); }

int64_t WeightLayout::steps() const {
  return CeilDiv(int64_t{slabs()} * taps * slab_channels, step_elements);
}

int64_t WeightLayout::weights_offset() const {
  return RoundUp(BiasOfRow(RoundUp(rows(), 2) + kSpareRows) * int64_t{sizeof(float)},
                 kBufferAlignment);
}

int64_t WeightLayout::bytes() const {
  return weights_offset() + steps() * planes() * rows() * step_elements * element_bytes();
}

WeightLayout FloatLayout(const Problem& problem, const Sections& sections) {
  return {.sections = sections,
          .taps = problem.geometry().taps,
          .slab_channels = problem.group_in_channels()};
}

Packing PackingOf(const Problem& problem, const WeightLayout& layout) {
  const Sections& sections = layout.sections;
  const int exponent = layout.dtype == DType::kFloat16 ? problem.op.weight_exponent : 0;
  Packing packing{
      .format = absl::StrCat(
          "cuda conv ",
          absl::StrJoin(
              {static_cast<int>(layout.dtype), static_cast<int>(layout.kind), problem.groups(),
               sections.in_channels, sections.out_channels, sections.packed_rows,
               layout.slab_channels, layout.step_elements, layout.first_channel,
               layout.first_shortcut_channel, static_cast<int>(layout.follows_product), exponent},
              " ")),
      .constants = {problem.weights, problem.bias},
      .bytes =
          layout.bytes() + int64_t{kSpareRows} * layout.step_elements * layout.element_bytes()};
  if (const std::optional<Normalization>& normalization = problem.normalization) {
    packing.format += " normalizing";
    packing.constants.insert(packing.constants.end(), {normalization->scale, normalization->shift});
  } else if (problem.shortcut) {
    packing.constants.insert(packing.constants.end(),
                             {problem.shortcut->weights, problem.shortcut->bias});
  }
  packing.pack = [layout, groups = problem.groups(), gain = std::ldexp(1.0F, exponent)](
                     std::span<const Tensor> constants, std::span<std::byte> packed) {
    std::ranges::fill(packed, std::byte{0});
    if (layout.normalizes) {
      PackNormalizing(layout, constants, packed);
      return absl::OkStatus();
    }
    Pack(layout, groups, layout.first_channel, gain, constants[0], constants[1], packed);
    if (constants.size() > 2) {
      Pack(layout, groups, layout.first_shortcut_channel, gain, constants[2], constants[3], packed);
    }
    return absl::OkStatus();
  };
  return packing;
}

}  // namespace convlane::cuda::conv
