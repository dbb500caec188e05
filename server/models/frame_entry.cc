#include "server/models/frame_entry.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/ops/key.h"
#include "server/answers/kinds.h"
#include "server/frames/frame_input.h"
#include "server/frames/further_inputs.h"
#include "server/models/network_job.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

// The batch of a network that takes no other.
int FixedBatch(const onnx::Model& model) {
  return static_cast<int>(std::max<int64_t>(model.inputs().front().shape[0], 1));
}

absl::StatusOr<graph::Graph> MakeGraph(const Network& network, const PrepareFrame& prepare,
                                       bool channels_last, std::string_view task,
                                       const Answerer& answerer, const Ending* ending, int frames) {
  graph::Graph graph;
  ASSIGN_OR_RETURN(
      const TensorType table_type,
      TensorType::Make(DType::kInt64, {frames, kFrameRowWords + answerer.row_words()}));
  const graph::Value table = graph.AddInput("frames", table_type);

  const DType dtype = network.model().inputs().front().dtype;
  graph.SetNodeName("frame");
  ASSIGN_OR_RETURN(const graph::Value input,
                   AddPreparedFrames(graph, table, prepare, dtype, channels_last));
  ASSIGN_OR_RETURN(const std::vector<graph::Value> inputs,
                   WithFurtherInputs(network.model(), prepare, graph, input));
  std::vector<onnx::Check> checks;
  const absl::StatusOr<std::vector<graph::Value>> outputs =
      network.model().AddTo(graph, inputs, &checks);
  if (!outputs.ok()) {
    return Invalid("the network cannot take a frame of ", prepare.width, "x", prepare.height,
                   " (frames { size_multiple } pads them): ", outputs.status().message());
  }
  const Dims& first = graph.type(outputs->front()).shape();
  if (answerer.needs_batch_axis() && (first.empty() || first[0] != frames)) {
    return Invalid("the network's first output is ", ToString(first),
                   "; its first axis must count the frames");
  }
  graph.SetNodeName(std::string(task));
  RETURN_IF_ERROR(ending != nullptr ? (*ending)(graph, *outputs)
                                    : answerer.AddOutputs(graph, table, prepare, *outputs));
  onnx::AddCheckOutputs(graph, checks);
  return graph;
}

}  // namespace

class FrameEntry::Job : public NetworkJob {
 public:
  Job(const FrameEntry& entry, const Backend& backend, Frames frames, Question question,
      std::vector<int> outputs, const PrepareFrame& op)
      : NetworkJob(entry.shared_from_this(), entry.batchers_,
                   entry.BatcherFor(op, backend, question.ending),
                   entry.is_batchable() ? static_cast<int>(frames.list.size()) : 1),
        decoders_(entry.decoders_),
        task_(entry.task_),
        frames_(std::move(frames.list)),
        question_(std::move(question)),
        outputs_(std::move(outputs)) {
    seen_ = {.has_batch_axis = frames.has_batch_axis,
             .input_width = op.width,
             .input_height = op.height};
    for (const Frame& frame : frames_) {
      seen_.frames.push_back(
          {.format = frame.format, .placement = entry.fitting_.PlacementOf(frame.format, op)});
    }
  }

  int64_t extra_bytes() const override {
    int64_t bytes = NetworkJob::extra_bytes();
    for (const Frame& frame : frames_) bytes += frame.decoding_bytes;
    return bytes;
  }

  Parameters tasks() const override { return {{"task", std::string(task_)}}; }

  absl::StatusOr<device::Stage> Start() override {
    return decoders_.Decode(frames_, backend().device(), [this] { return NetworkJob::Start(); });
  }

 private:
  absl::Status Upload(device::BatchInputs& inputs, int first_item) override {
    for (int i = 0; i < std::ssize(frames_); ++i) {
      RETURN_IF_ERROR(frames_[i].MakeResident(inputs.transfer()));
      FrameRow row = seen_.frames[i];
      row.data = frames_[i].resident.get();
      WriteFrameRow(inputs, first_item + i, row, question_);
    }
    return absl::OkStatus();
  }

  // No later stage reads the frames.
  void ReleaseInputs() override {
    for (Frame& frame : frames_) frame.resident = nullptr;
  }

  Answer MakeAnswer(std::span<const Tensor> results) override {
    frames_.clear();  // Freeing a request's many buffers would hold up the lane.
    ASSIGN_OR_RETURN(std::vector<WireTensor> all, question_.answer(seen_, results));
    std::vector<WireTensor> requested;
    for (const int index : outputs_) requested.push_back(std::move(all[index]));
    return requested;
  }

  Decoders& decoders_;
  std::string_view task_;
  std::vector<Frame> frames_;
  Question question_;
  std::vector<int> outputs_;
  Seen seen_;
};

absl::StatusOr<std::shared_ptr<const FrameEntry>> FrameEntry::Make(
    std::shared_ptr<const Network> network, Decoders& decoders, const Settings& settings,
    const TensorEntry& tensors, const Backend& backend) {
  const onnx::Model& model = network->model();
  ASSIGN_OR_RETURN(const FrameFitting fitting, FrameFitting::Make(model, settings));
  Trial trial{.prepare = fitting.TypicalOp(), .channels_last = fitting.channels_last()};
  for (const onnx::Port& output : model.outputs()) {
    trial.names.push_back(output.name);
    trial.declared_shapes.push_back(output.shape);
  }
  ASSIGN_OR_RETURN(
      const Tensor input,
      fitting.TestInput(trial.prepare, model.inputs().front().dtype, FixedBatch(model)));
  ASSIGN_OR_RETURN(const std::vector<Tensor> inputs,
                   WithFurtherInputs(model, trial.prepare, input));
  ASSIGN_OR_RETURN(trial.outputs, tensors.Run(inputs, backend));
  const graph::Value port = trial.graph.AddInput("frame", input.type());
  ASSIGN_OR_RETURN(const std::vector<graph::Value> ports,
                   WithFurtherInputs(model, trial.prepare, trial.graph, port));
  ASSIGN_OR_RETURN(const std::vector<graph::Value> results, model.AddTo(trial.graph, ports));
  trial.first_output = results.front();
  const AnswerKind& kind = AnswerKindOf(settings);
  ASSIGN_OR_RETURN(std::unique_ptr<const Answerer> answerer, kind.make(settings, trial));

  int max_frames = FixedBatch(model);
  if (model.batchable().ok()) {
    const int given = settings.values.max_batch_size();
    max_frames = given > 0 ? given : kDefaultMaxBatch;
  }
  auto entry = std::make_shared<FrameEntry>(std::move(network), decoders, fitting, kind.task,
                                            std::move(answerer), max_frames);
  RETURN_IF_ERROR(entry->TypicalBatcher(backend)->Warm(1));
  return entry;
}

FrameEntry::FrameEntry(std::shared_ptr<const Network> network, Decoders& decoders,
                       const FrameFitting& fitting, std::string_view task,
                       std::unique_ptr<const Answerer> answerer, int max_frames)
    : network_(std::move(network)),
      decoders_(decoders),
      fitting_(fitting),
      task_(task),
      answerer_(std::move(answerer)),
      max_frames_(max_frames),
      signature_{.inputs = {{std::string(kFrameInput), "UINT8", {-1, -1, 3}}},
                 .outputs = answerer_->outputs(),
                 .parameters = {{"task", std::string(task_)}}} {}

std::string FrameEntry::Describe() const {
  return absl::StrCat(fitting_.Describe(), " -> ", task_, ": ", answerer_->Describe());
}

absl::StatusOr<std::unique_ptr<InferJob>> FrameEntry::NewJob(Request request,
                                                             const Backend& backend) const {
  ASSIGN_OR_RETURN(std::vector<int> outputs, FindFrameOutputs(request.outputs, signature_.outputs));
  ParameterReader parameters(request.parameters);
  ASSIGN_OR_RETURN(Question question, answerer_->Ask(parameters));
  ASSIGN_OR_RETURN(Frames frames, ReadFrames(request.inputs.front(), parameters, max_frames_));
  // A request that has these goes to a pipeline, but a refusal should offer them.
  for (const std::string_view name : {"regions", "tile"}) parameters.Find(name);
  RETURN_IF_ERROR(RefuseOtherParameters(parameters));
  const FrameFormat& first = frames.list.front().format;
  for (const Frame& frame : frames.list) {
    if (!answerer_->needs_equal_frames()) break;
    if (frame.format.width == first.width && frame.format.height == first.height) continue;
    return Invalid("the frames are ", first.width, "x", first.height, " and ", frame.format.width,
                   "x", frame.format.height, "; for this model, those of a request must be equal");
  }
  std::vector<FrameFormat> formats;
  for (const Frame& frame : frames.list) formats.push_back(frame.format);
  return std::make_unique<Job>(*this, backend, std::move(frames), std::move(question),
                               std::move(outputs), fitting_.OpFor(formats));
}

std::shared_ptr<device::Batcher> FrameEntry::TypicalBatcher(const Backend& backend) const {
  return BatcherFor(fitting_.TypicalOp(), backend);
}

std::shared_ptr<device::Batcher> FrameEntry::BatcherFor(const PrepareFrame& op,
                                                        const Backend& backend,
                                                        const Ending* ending) const {
  std::string key;
  AppendToKey(key, op.width, op.height, op.interpolation, reinterpret_cast<intptr_t>(ending));
  return batchers_.Get(backend, std::move(key), [&] {
    const auto make_graph = [network = network_, op, channels_last = fitting_.channels_last(),
                             task = task_, answerer = answerer_, ending](int items) {
      const onnx::Model& model = network->model();
      return MakeGraph(*network, op, channels_last, task, *answerer, ending,
                       model.batchable().ok() ? items : FixedBatch(model));
    };
    const int64_t pixels = int64_t{op.width} * op.height;
    const bool resizes = fitting_.resizes();
    const SizeKind kind =
        resizes || fitting_.IsTypical(op) ? SizeKind::kOwn : KindOfOpenSize(pixels);
    return device::Batcher::Spec{.backend = &backend,
                                 .build_plan = network_->PlanBuilder(
                                     make_graph, backend, kind, /*tune=*/fitting_.has_few_sizes()),
                                 .max_batch = is_batchable() ? max_frames_ : 0,
                                 .item_pixels = pixels,
                                 .keeps_first_plan = fitting_.has_few_sizes() &&
                                                     fitting_.IsTypical(op) && ending == nullptr};
  });
}

void WriteFrameRow(device::BatchInputs& inputs, int index, const FrameRow& row,
                   const Question& question) {
  const engine::Plan::Port& port = inputs.plan().inputs().front();
  const int64_t row_bytes = port.view.shape[1] * SizeOf(port.view.dtype);
  auto* to = reinterpret_cast<std::byte*>(&inputs.Table(port)[index * row_bytes]);
  std::memcpy(to, &row, sizeof(row));
  std::ranges::copy(std::as_bytes(std::span(question.row_words)), to + sizeof(row));
}

absl::StatusOr<std::vector<int>> FindFrameOutputs(std::span<const RequestedOutput> requested,
                                                  std::span<const TensorSpec> specs) {
  ASSIGN_OR_RETURN(std::vector<int> outputs, FindOutputs(requested, specs));
  if (std::ranges::any_of(requested, &RequestedOutput::classification)) {
    return Invalid("classification is for the network's own outputs; with a frame, use top_k");
  }
  return outputs;
}

}  // namespace convlane::models
