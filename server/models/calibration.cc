#include "server/models/calibration.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/errors.h"
#include "server/engine/integer_kernels.h"
#include "server/frames/further_inputs.h"
#include "server/graph/uses.h"
#include "server/models/calibration_pictures.h"
#include "server/models/network.h"
#include "server/models/value_histogram.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

using graph::Graph;
using graph::Quantization;
using graph::Value;
using Files = std::vector<std::filesystem::path>;
using PlanPtr = std::unique_ptr<engine::Plan>;

constexpr int kHoldBackEvery = 5;
constexpr size_t kTrialPictures = 16;   // On which a choice of layers is tried.
constexpr size_t kRankingPictures = 4;  // On which each group of layers is tried alone.
constexpr int64_t kMostGroups = 128;
constexpr int64_t kMostLayers = 2048;  // Each one's histogram takes half a megabyte.
// Shares of the variance of FP32's results.
constexpr double kTargetLoss = 0.01;
constexpr double kMostLoss = 0.02;  // On pictures that were held back.

// The results of the products that lead to no other. They are judged apart, since a detector's
// output may join scores of 0 to 1 with coordinates of hundreds.
std::vector<Value> LastLayers(const Graph& graph) {
  const graph::Uses uses(graph);
  graph::ByValue<int> leads_on(graph);
  std::vector<Value> last;
  for (auto each = uses.live_nodes.rbegin(); each != uses.live_nodes.rend(); ++each) {
    const graph::Node& node = **each;
    const std::optional<Traits> traits = graph::TraitsOfAction(node.action);
    const bool is_product = traits && traits->range == ResultRange::kProduct;
    const bool is_inner = std::ranges::any_of(node.outputs, [&](Value y) { return leads_on[y]; });
    if (is_product && !is_inner) last.push_back(node.outputs[0]);
    for (const Value input : node.inputs) leads_on[input] |= is_product || is_inner;
  }
  return last;
}

// The squared error as a share of FP32's variance, averaged over the last layers.
class Loss {
 public:
  void Add(std::span<const Tensor> exact, std::span<const Tensor> rounded) {
    layers_.resize(exact.size());
    for (size_t layer = 0; layer < exact.size(); ++layer) {
      const std::vector<float> wanted = exact[layer].ToFloats();
      const std::vector<float> got = rounded[layer].ToFloats();
      Sums& sums = layers_[layer];
      sums.count += static_cast<double>(wanted.size());
      for (size_t i = 0; i < wanted.size(); ++i) {
        const double value = wanted[i];
        sums.values += value;
        sums.squares += value * value;
        sums.errors += (got[i] - value) * (got[i] - value);
      }
    }
  }

  double share() const {
    double total = 0;
    for (const auto& [count, values, squares, errors] : layers_) {
      const double variance = squares - values * values / count;
      if (errors != 0) total += errors < variance ? errors / variance : 1;  // NaN counts as 1.
    }
    return total / static_cast<double>(layers_.size());
  }

 private:
  struct Sums {
    double count = 0;
    double values = 0;
    double squares = 0;
    double errors = 0;
  };

  std::vector<Sums> layers_;
};

class Calibrator {
 public:
  Calibrator(device::Context& context, const onnx::Model& model, const Backend& backend,
             PictureReader reader, Graph graph)
      : context_(context),
        model_(model),
        backend_(backend),
        reader_(std::move(reader)),
        graph_(std::move(graph)),
        last_layers_(LastLayers(graph_)) {}

  absl::StatusOr<Calibration> Run(const Files& files) {
    Files used;
    Files held_back;
    for (int i = 0; i < std::ssize(files); ++i) {
      (i % kHoldBackEvery == kHoldBackEvery - 1 ? held_back : used).push_back(files[i]);
    }
    ASSIGN_OR_RETURN(const Quantization all, MeasureGrids(used));
    ASSIGN_OR_RETURN(const PlanPtr exact, Build(last_layers_, nullptr));
    const size_t count = std::min(used.size(), kTrialPictures);
    for (size_t i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(const Tensor input, Read(used[i * used.size() / count]));
      ASSIGN_OR_RETURN(std::vector<Tensor> results, Results(*exact, input));
      trials_.push_back({input, std::move(results)});
    }
    ASSIGN_OR_RETURN(Quantization chosen, Choose(all));

    ASSIGN_OR_RETURN(const PlanPtr rounded, Build(last_layers_, &chosen));
    Loss loss;
    for (const std::filesystem::path& file : held_back) {
      ASSIGN_OR_RETURN(const Tensor input, Read(file));
      ASSIGN_OR_RETURN(const std::vector<Tensor> wanted, Results(*exact, input));
      ASSIGN_OR_RETURN(const std::vector<Tensor> got, Results(*rounded, input));
      loss.Add(wanted, got);
    }
    std::string summary = absl::StrFormat(
        "%d of %d layers in 8 bits, %.2f%% agreement with FP32 on %d pictures that were held back",
        chosen.inputs.size(), all.inputs.size(), 100 * (1 - loss.share()), held_back.size());
    if (loss.share() <= kMostLoss) return Calibration{std::move(chosen), std::move(summary)};
    return Invalid("precision INT8 is too far off: ", summary, ", and it needs ",
                   100 * (1 - kMostLoss), "%; give it more varied pictures, or use FP32");
  }

 private:
  struct Trial {
    Tensor input;
    std::vector<Tensor> exact;
  };

  absl::StatusOr<Tensor> Read(const std::filesystem::path& file) {
    absl::StatusOr<Tensor> input = reader_.Read(file);
    RETURN_IF_ERROR(
        About("the calibration picture " + Quoted(file.filename().string()), input.status()));
    return input;
  }

  // A plan that gives `watched` after the network's own outputs.
  absl::StatusOr<PlanPtr> Build(std::span<const Value> watched, const Quantization* quantization) {
    Graph graph = graph_;
    for (const Value value : watched) graph.AddOutput("", value);
    const auto network = std::make_shared<Network>(context_, model_, graph::Precision::kFloat32,
                                                   quantization ? *quantization : Quantization());
    return network->PlanBuilder([&](int) { return graph; }, backend_, SizeKind::kOwn,
                                /*tune=*/false)(1);
  }

  absl::StatusOr<std::vector<Tensor>> Results(engine::Plan& plan, const Tensor& input) const {
    ASSIGN_OR_RETURN(std::vector<Tensor> results, plan.Run({&input, 1}));
    results.erase(results.begin(), results.begin() + std::ssize(graph_.outputs()));
    return results;
  }

  // For every layer that could run in 8 bits.
  absl::StatusOr<Quantization> MeasureGrids(const Files& files) {
    std::vector<std::string> keys;
    std::vector<Value> inputs;
    const graph::Uses uses(graph_);
    for (const graph::Node* node : uses.live_nodes) {
      std::optional<std::string> key = graph::LayerKey(graph_, *node);
      if (!key) continue;
      keys.push_back(*std::move(key));
      inputs.push_back(node->inputs[Conv::kX]);
    }
    RETURN_IF_ERROR(
        CheckRange("the number of layers to calibrate", std::ssize(keys), 0, kMostLayers));
    ASSIGN_OR_RETURN(const PlanPtr plan, Build(inputs, nullptr));
    std::map<std::string, ValueHistogram> histograms;
    for (const std::filesystem::path& file : files) {
      ASSIGN_OR_RETURN(const Tensor input, Read(file));
      ASSIGN_OR_RETURN(const std::vector<Tensor> results, Results(*plan, input));
      for (size_t i = 0; i < keys.size(); ++i) histograms[keys[i]].Add(results[i].ToFloats());
    }
    Quantization all{.weight_bits = engine::IntegerWeightBits(backend_)};
    for (const auto& [key, histogram] : histograms) {
      if (const std::optional<graph::Grid> grid = histogram.BestGrid()) all.inputs[key] = *grid;
    }
    if (!all.inputs.empty()) return all;
    return Invalid("precision INT8 has no effect: no layer of the network could run in 8 bits");
  }

  absl::StatusOr<double> LossOf(const Quantization& quantization, size_t pictures) {
    ASSIGN_OR_RETURN(const PlanPtr plan, Build(last_layers_, &quantization));
    Loss loss;
    for (const Trial& trial : std::span(trials_).first(std::min(pictures, trials_.size()))) {
      ASSIGN_OR_RETURN(const std::vector<Tensor> results, Results(*plan, trial.input));
      loss.Add(trial.exact, results);
    }
    return loss.share();
  }

  // Ranks the layers by what each loses alone, and keeps as many of the best as meet the target.
  absl::StatusOr<Quantization> Choose(const Quantization& all) {
    ASSIGN_OR_RETURN(double loss, LossOf(all, kTrialPictures));
    if (loss <= kTargetLoss) return all;

    std::vector<std::pair<double, Quantization>> groups;
    const int64_t group_size = CeilDiv(std::ssize(all.inputs), kMostGroups);
    for (const auto& layer : all.inputs) {
      if (groups.empty() || std::ssize(groups.back().second.inputs) == group_size) {
        groups.emplace_back(0, Quantization{.weight_bits = all.weight_bits});
      }
      groups.back().second.inputs.insert(layer);
    }
    for (auto& [alone, group] : groups) {
      ASSIGN_OR_RETURN(alone, LossOf(group, kRankingPictures));
    }
    std::ranges::stable_sort(groups, {}, [](const auto& group) { return group.first; });

    Quantization best;
    for (size_t good = 0, bad = groups.size(); good + 1 < bad;) {
      const size_t middle = (good + bad) / 2;
      Quantization tried{.weight_bits = all.weight_bits};
      for (const auto& [alone, group] : std::span(groups).first(middle)) {
        tried.inputs.insert(group.inputs.begin(), group.inputs.end());
      }
      ASSIGN_OR_RETURN(loss, LossOf(tried, kTrialPictures));
      (loss <= kTargetLoss ? good : bad) = middle;
      if (loss <= kTargetLoss) best = std::move(tried);
    }
    if (!best.inputs.empty()) return best;
    return Invalid(absl::StrFormat(
        "precision INT8 is too far off: with only its best layer in 8 bits, the agreement with "
        "FP32 is %.2f%%, and it needs %g%%; use FP32",
        100 * (1 - loss), 100 * (1 - kTargetLoss)));
  }

  device::Context& context_;
  const onnx::Model& model_;
  const Backend& backend_;
  PictureReader reader_;
  const Graph graph_;
  const std::vector<Value> last_layers_;
  std::vector<Trial> trials_;
};

}  // namespace

absl::StatusOr<Calibration> Calibrate(device::Context& context, const onnx::Model& model,
                                      const Settings& settings, const Backend& backend) {
  if (engine::IntegerWeightBits(backend) == 0) {
    return Invalid("precision INT8 needs 8-bit kernels, and the back end ", backend.name(),
                   " has none; use precision: FP16, or backend: \"cpu\"");
  }
  if (!settings.has_task() && !settings.values.has_frames()) {
    return Invalid("precision INT8 needs a preset or frames { }, to prepare its pictures");
  }
  if (FollowsTheFrame(static_cast<Fit>(settings.values.frames().fit()))) {
    return Invalid("precision INT8 needs a fit that resizes every picture to one size");
  }
  ASSIGN_OR_RETURN(const FrameFitting fitting, FrameFitting::Make(model, settings));
  ASSIGN_OR_RETURN(PictureReader reader, PictureReader::Make(model, fitting, backend));
  Graph graph;
  ASSIGN_OR_RETURN(const std::vector<Value> inputs,
                   WithFurtherInputs(model, fitting.TypicalOp(), graph,
                                     graph.AddInput("picture", reader.type())));
  ASSIGN_OR_RETURN(const std::vector<Value> outputs, model.AddTo(graph, inputs));
  for (const Value output : outputs) graph.AddOutput("", output);
  ASSIGN_OR_RETURN(graph, graph::Simplified(graph));
  return Calibrator(context, model, backend, std::move(reader), std::move(graph))
      .Run(settings.calibration_pictures);
}

}  // namespace convlane::models
