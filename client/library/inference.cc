#include "client/library/inference.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/library/class_map.h"

namespace convlane::client {
namespace {

constexpr int64_t kAny = -1;

bool Has(const InferReply& reply, std::string_view name) {
  return std::ranges::count(reply.outputs, name, &NamedTensor::name) > 0;
}

// An output with this shape, whose first axis may be missing if it would have one element. A size
// that is left open after the first must not be 0, so that the bytes bound the number of items.
absl::StatusOr<Tensor> Shaped(const InferReply& reply, std::string_view name, const Dims& wanted) {
  ASSIGN_OR_RETURN(const NamedTensor output, reply.Output(name));
  ASSIGN_OR_RETURN(const Tensor tensor, output.ToTensor());
  Dims shape = tensor.shape();
  if (shape.size() + 1 == wanted.size()) shape.insert(shape.begin(), 1);
  const auto fits = [](int64_t size, int64_t want) { return want == kAny || size == want; };
  if (!std::ranges::equal(shape, wanted, fits) || (shape[0] > 0 && tensor.bytes().empty())) {
    return WrongSize(output);
  }
  return tensor.Reshaped(shape);
}

absl::StatusOr<std::vector<std::string>> Strings(const InferReply& reply, std::string_view name,
                                                 int64_t count = kAny) {
  ASSIGN_OR_RETURN(const NamedTensor output, reply.Output(name));
  ASSIGN_OR_RETURN(std::vector<std::string> strings, output.ToStrings());
  if (count != kAny && std::ssize(strings) != count) return WrongSize(output);
  return strings;
}

// One step along the first axis, without that axis. It shares the bytes.
Tensor Item(const Tensor& batch, int64_t index) {
  const Dims& shape = batch.shape();
  const TensorType type = *TensorType::Make(batch.dtype(), Dims(shape.begin() + 1, shape.end()));
  const auto owner = std::make_shared<Tensor>(batch);
  return {type, {owner, owner->mutable_bytes().data() + index * type.bytes()}};
}

Tensor TopLeft(const Tensor& map, int64_t rows, int64_t columns) {
  Dims shape = map.shape();
  const int64_t stride_bytes = map.type().bytes() / shape[0];
  shape[0] = rows;
  shape[1] = columns;
  Tensor part(*TensorType::Make(map.dtype(), shape));
  const int64_t row_bytes = part.type().bytes() / rows;
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(&map.bytes()[row * stride_bytes], row_bytes,
                &part.mutable_bytes()[row * row_bytes]);
  }
  return part;
}

Box BoxAt(const Tensor& boxes, int64_t index) {
  const std::vector<float> edges = Item(boxes, index).ToFloats();
  return {edges[0], edges[1], edges[2], edges[3]};
}

// Each frame's map, with `rank` axes. Those of regions and objects are padded to one size on the
// wire.
absl::StatusOr<std::vector<Tensor>> ReadMaps(const InferReply& reply, std::string_view name,
                                             int rank) {
  ASSIGN_OR_RETURN(const Tensor batch, Shaped(reply, name, Dims(rank + 1, kAny)));
  std::vector<Tensor> maps;
  for (int64_t i = 0; i < batch.shape()[0]; ++i) maps.push_back(Item(batch, i));
  if (!Has(reply, "map_sizes")) return maps;
  ASSIGN_OR_RETURN(const Tensor sizes, Shaped(reply, "map_sizes", {std::ssize(maps), 2}));
  for (int64_t i = 0; i < std::ssize(maps); ++i) {
    const std::vector<int64_t> size = Item(sizes, i).ToInts();
    const Dims& padded = maps[i].shape();
    if (size[0] < 1 || size[0] > padded[0] || size[1] < 1 || size[1] > padded[1]) {
      return WrongSize(*reply.Output(name));
    }
    if (size[0] < padded[0] || size[1] < padded[1]) maps[i] = TopLeft(maps[i], size[0], size[1]);
  }
  return maps;
}

absl::StatusOr<std::vector<Keypoints>> ReadKeypoints(const InferReply& reply, int64_t count) {
  ASSIGN_OR_RETURN(const Tensor tensor, Shaped(reply, "keypoints", {count, kAny, kAny}));
  const Dims& shape = tensor.shape();
  if (shape[0] > 0 && shape[2] < 2) return WrongSize(*reply.Output("keypoints"));
  const std::vector<float> values = tensor.ToFloats();
  std::vector<Keypoints> all(shape[0]);
  auto next = values.begin();
  for (Keypoints& points : all) {
    for (int64_t point = 0; point < shape[1]; ++point, next += shape[2]) {
      points.emplace_back(next, next + shape[2]);
    }
  }
  return all;
}

// Each Add function gives the objects of all frames one more property, if the reply has it.

absl::Status AddKeypoints(const InferReply& reply, std::span<Finding> all) {
  if (!Has(reply, "keypoints")) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::vector<Keypoints> keypoints, ReadKeypoints(reply, std::ssize(all)));
  for (size_t i = 0; i < all.size(); ++i) all[i].keypoints = std::move(keypoints[i]);
  return absl::OkStatus();
}

absl::Status AddCorners(const InferReply& reply, std::span<Finding> all) {
  if (!Has(reply, "corners")) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Tensor corners, Shaped(reply, "corners", {std::ssize(all), 4, 2}));
  const std::vector<float> values = corners.ToFloats();
  auto next = values.begin();
  for (Finding& finding : all) {
    for (auto& [x, y] : finding.corners.emplace()) {
      x = *next++;
      y = *next++;
    }
  }
  return absl::OkStatus();
}

absl::Status AddMasks(const InferReply& reply, std::span<Finding> all) {
  if (!Has(reply, "masks")) return absl::OkStatus();
  const int64_t count = std::ssize(all);
  ASSIGN_OR_RETURN(std::vector<std::string> counts, Strings(reply, "masks", count));
  ASSIGN_OR_RETURN(const Tensor size_output, Shaped(reply, "mask_sizes", {count, 2}));
  ASSIGN_OR_RETURN(const Tensor regions, Shaped(reply, "mask_regions", {count, 4}));
  const std::vector<int64_t> sizes = size_output.ToInts();
  for (int64_t i = 0; i < count; ++i) {
    all[i].mask = {.height = static_cast<int>(sizes[2 * i]),
                   .width = static_cast<int>(sizes[2 * i + 1]),
                   .counts = std::move(counts[i]),
                   .region = BoxAt(regions, i)};
  }
  return absl::OkStatus();
}

absl::Status AddTrackIds(const InferReply& reply, std::span<Finding> all) {
  if (!Has(reply, "track_ids")) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Tensor output, Shaped(reply, "track_ids", {std::ssize(all)}));
  const std::vector<int64_t> ids = output.ToInts();
  for (size_t i = 0; i < all.size(); ++i) all[i].track_id = ids[i];
  return absl::OkStatus();
}

// The models of the reply's own `then`, in their order.
std::vector<std::string> SecondModels(const InferReply& reply) {
  std::vector<std::string> models;
  for (const NamedTensor& output : reply.outputs) {
    std::string_view name = output.name;
    if (absl::ConsumePrefix(&name, "then/") && absl::ConsumeSuffix(&name, "/objects") &&
        name.find('/') == std::string_view::npos) {
      models.emplace_back(name);
    }
  }
  return models;
}

// The part of a reply that a second model gave, as that model would have named it.
InferReply PartOf(const InferReply& reply, std::string_view prefix) {
  InferReply part;
  for (const NamedTensor& output : reply.outputs) {
    if (!output.name.starts_with(prefix)) continue;
    part.outputs.push_back(output);
    part.outputs.back().name.erase(0, prefix.size());
  }
  for (const auto& [name, value] : reply.parameters) {
    if (name.starts_with(prefix)) part.parameters.emplace(name.substr(prefix.size()), value);
  }
  return part;
}

// A network's own outputs keep their batch axis, as they do for one frame. They need not have one.
absl::StatusOr<Answers> SplitOutputs(const InferReply& reply, int64_t frames) {
  if (frames == 1) return Answers{reply.outputs};
  Answers answers(frames, Outputs());
  for (const NamedTensor& output : reply.outputs) {
    const auto bytes = static_cast<int64_t>(output.raw.bytes().size());
    if (output.shape.empty() || output.shape[0] % frames != 0 || bytes % frames != 0) {
      return WrongSize(output);
    }
    const Tensor rows = output.raw.Reshaped({frames, output.raw.type().elements() / frames});
    Dims shape = output.shape;
    shape[0] /= frames;
    for (int64_t frame = 0; frame < frames; ++frame) {
      std::get<Outputs>(answers[frame])
          .push_back({{output.name, output.datatype, shape}, Item(rows, frame)});
    }
  }
  return answers;
}

// Gives the objects that `model` ran on its answers, and returns whether each frame's were cut.
absl::StatusOr<std::vector<int64_t>> AddSecondAnswers(const InferReply& reply,
                                                      const std::string& model, int64_t frames,
                                                      std::span<Finding> all) {
  const std::string prefix = absl::StrCat("then/", model, "/");
  ASSIGN_OR_RETURN(const Tensor object_output, Shaped(reply, prefix + "objects", {kAny}));
  ASSIGN_OR_RETURN(const Tensor cut, Shaped(reply, prefix + "cut", {frames}));
  const std::vector<int64_t> objects = object_output.ToInts();
  if (objects.empty()) return cut.ToInts();

  InferReply part = PartOf(reply, prefix);
  std::erase_if(part.outputs,
                [](const NamedTensor& one) { return one.name == "objects" || one.name == "cut"; });
  ASSIGN_OR_RETURN(Answers answers, part.task() == "outputs"
                                        ? SplitOutputs(part, std::ssize(objects))
                                        : ReadAnswers(part));
  const auto is_object = [&](int64_t index) { return index >= 0 && index < std::ssize(all); };
  if (answers.size() != objects.size() || !std::ranges::all_of(objects, is_object)) {
    return WrongSize(*reply.Output(prefix + "objects"));
  }
  for (size_t i = 0; i < objects.size(); ++i) {
    all[objects[i]].then.push_back({model, std::move(answers[i])});
  }
  return cut.ToInts();
}

absl::StatusOr<std::vector<Findings>> ReadDetections(const InferReply& reply) {
  ASSIGN_OR_RETURN(std::vector<std::string> labels, Strings(reply, "labels"));
  const int64_t count = std::ssize(labels);
  ASSIGN_OR_RETURN(const Tensor score_output, Shaped(reply, "scores", {count}));
  ASSIGN_OR_RETURN(const Tensor class_output, Shaped(reply, "classes", {count}));
  ASSIGN_OR_RETURN(const Tensor boxes, Shaped(reply, "boxes", {count, 4}));
  const std::vector<float> scores = score_output.ToFloats();
  const std::vector<int64_t> classes = class_output.ToInts();
  std::vector<Finding> all;
  for (int64_t i = 0; i < count; ++i) {
    all.push_back({classes[i], std::move(labels[i]), scores[i], BoxAt(boxes, i)});
  }
  for (const auto add : {AddKeypoints, AddCorners, AddMasks, AddTrackIds}) {
    RETURN_IF_ERROR(add(reply, all));
  }

  ASSIGN_OR_RETURN(const Tensor count_output, Shaped(reply, "counts", {kAny}));
  const std::vector<int64_t> counts = count_output.ToInts();
  ASSIGN_OR_RETURN(const Tensor flags, Shaped(reply, "truncated", {std::ssize(counts)}));
  std::vector<Findings> frames;
  for (const int64_t truncated : flags.ToInts()) frames.push_back({.truncated = truncated != 0});
  for (const std::string& model : SecondModels(reply)) {
    ASSIGN_OR_RETURN(const std::vector<int64_t> cut,
                     AddSecondAnswers(reply, model, std::ssize(frames), all));
    for (size_t i = 0; i < frames.size(); ++i) {
      if (cut[i] != 0) frames[i].cut.push_back(model);
    }
  }
  auto next = std::make_move_iterator(all.begin());
  for (size_t i = 0; i < frames.size(); ++i) {
    if (counts[i] < 0 || counts[i] > all.end() - next.base()) {
      return WrongSize(*reply.Output("labels"));
    }
    frames[i].list.assign(next, next + counts[i]);
    next += counts[i];
  }
  return frames;
}

absl::StatusOr<std::vector<Findings>> ReadClasses(const InferReply& reply) {
  ASSIGN_OR_RETURN(const Tensor score_output, Shaped(reply, "scores", {kAny, kAny}));
  const Dims& shape = score_output.shape();
  ASSIGN_OR_RETURN(const Tensor class_output, Shaped(reply, "classes", shape));
  ASSIGN_OR_RETURN(std::vector<std::string> labels, Strings(reply, "labels", Product(shape)));
  const std::vector<float> scores = score_output.ToFloats();
  const std::vector<int64_t> classes = class_output.ToInts();
  std::vector<Findings> frames(shape[0]);
  for (size_t i = 0; i < labels.size(); ++i) {
    frames[i / shape[1]].list.push_back({classes[i], std::move(labels[i]), scores[i]});
  }
  return frames;
}

absl::StatusOr<Answers> ReadFindingAnswers(const InferReply& reply) {
  ASSIGN_OR_RETURN(std::vector<Findings> frames, ReadFindings(reply));
  return Answers(std::make_move_iterator(frames.begin()), std::make_move_iterator(frames.end()));
}

absl::StatusOr<Answers> ReadClassMaps(const InferReply& reply) {
  ASSIGN_OR_RETURN(const ClassMap whole, ReadClassMap(reply));
  ASSIGN_OR_RETURN(const std::vector<Tensor> maps, ReadMaps(reply, "class_map", 2));
  ASSIGN_OR_RETURN(const Tensor regions, Shaped(reply, "region", {std::ssize(maps), 4}));
  Answers answers;
  for (int64_t i = 0; i < std::ssize(maps); ++i) {
    answers.emplace_back(ClassMap{maps[i], BoxAt(regions, i), whole.labels});
  }
  return answers;
}

absl::StatusOr<Answers> ReadDenseMaps(const InferReply& reply) {
  ASSIGN_OR_RETURN(const std::vector<Tensor> maps, ReadMaps(reply, "values", 3));
  ASSIGN_OR_RETURN(const Tensor regions, Shaped(reply, "region", {std::ssize(maps), 4}));
  Answers answers;
  for (int64_t i = 0; i < std::ssize(maps); ++i) {
    if (maps[i].dtype() != DType::kFloat32) return WrongSize(*reply.Output("values"));
    answers.emplace_back(DenseMap{maps[i], BoxAt(regions, i)});
  }
  return answers;
}

absl::StatusOr<Answers> ReadImages(const InferReply& reply) {
  if (!Has(reply, "map_sizes")) return Answers{reply.outputs};
  ASSIGN_OR_RETURN(const std::vector<Tensor> images, ReadMaps(reply, "image", 3));
  Answers answers;
  for (const Tensor& image : images) answers.emplace_back(Outputs{NamedTensor::Of("image", image)});
  return answers;
}

absl::StatusOr<Answers> ReadTexts(const InferReply& reply) {
  ASSIGN_OR_RETURN(std::vector<std::string> texts, Strings(reply, "text"));
  ASSIGN_OR_RETURN(const Tensor score_output, Shaped(reply, "scores", {std::ssize(texts)}));
  const std::vector<float> scores = score_output.ToFloats();
  Answers answers;
  for (size_t i = 0; i < texts.size(); ++i)
    answers.emplace_back(Text{std::move(texts[i]), scores[i]});
  return answers;
}

absl::StatusOr<Answers> ReadEmbeddings(const InferReply& reply) {
  ASSIGN_OR_RETURN(const Tensor embeddings, Shaped(reply, "embedding", {kAny, kAny}));
  Answers answers;
  for (int64_t i = 0; i < embeddings.shape()[0]; ++i) {
    answers.emplace_back(Embedding{Item(embeddings, i).ToFloats()});
  }
  return answers;
}

absl::StatusOr<Answers> ReadPoses(const InferReply& reply) {
  ASSIGN_OR_RETURN(std::vector<Keypoints> all, ReadKeypoints(reply, kAny));
  Answers answers;
  for (Keypoints& keypoints : all) answers.emplace_back(Pose{std::move(keypoints)});
  return answers;
}

// Without a row, an answer is its plain outputs.
struct AnswerKind {
  std::string_view task;
  absl::StatusOr<Answers> (*read)(const InferReply&);
};

constexpr AnswerKind kAnswerKinds[] = {
    {"detect", ReadFindingAnswers},
    {"detect_text", ReadFindingAnswers},
    {"classify", ReadFindingAnswers},
    {"segment", ReadClassMaps},
    {"dense", ReadDenseMaps},
    {"read_text", ReadTexts},
    {"embed", ReadEmbeddings},
    {"pose", ReadPoses},
    {"image", ReadImages},
};

}  // namespace

absl::StatusOr<NamedTensor> InferReply::Output(std::string_view name) const {
  const auto found = std::ranges::find(outputs, name, &NamedTensor::name);
  if (found != outputs.end()) return *found;
  return absl::NotFoundError(absl::StrCat("the reply has no output \"", name, "\""));
}

std::string InferReply::task() const {
  const auto found = parameters.find("task");
  const auto* task = found == parameters.end() ? nullptr : std::get_if<std::string>(&found->second);
  return task == nullptr ? "" : *task;
}

absl::StatusOr<Answers> ReadAnswers(const InferReply& reply) {
  const auto* kind = std::ranges::find(kAnswerKinds, reply.task(), &AnswerKind::task);
  if (kind == std::end(kAnswerKinds)) return Answers{reply.outputs};
  return kind->read(reply);
}

absl::StatusOr<std::vector<Findings>> ReadFindings(const InferReply& reply) {
  return Has(reply, "boxes") ? ReadDetections(reply) : ReadClasses(reply);
}

}  // namespace convlane::client
