// Answers a frame that shows one line with its text, by greedy CTC decoding.

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "server/answers/kinds.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

constexpr int kBlank = 0;

// Those that PaddleOCR leaves running from left to right.
bool IsLatin(std::string_view letter) {
  return letter.size() == 1 &&
         (absl::ascii_isalnum(letter[0]) || absl::StrContains(" :*./%+-", letter[0]));
}

// From the order on the page to the order of reading.
void TurnRound(std::vector<std::string_view>& letters) {
  std::ranges::reverse(letters);
  for (auto end = letters.begin(); end != letters.end();) {
    const auto begin = std::find_if(end, letters.end(), IsLatin);
    end = std::find_if_not(begin, letters.end(), IsLatin);
    std::reverse(begin, end);
  }
}

class TextReader : public Answerer {
 public:
  TextReader(Labels letters, bool softmax, bool right_to_left)
      : letters_(std::move(letters)), softmax_(softmax), right_to_left_(right_to_left) {}

  std::string Describe() const override {
    return absl::StrCat("a line in ", letters_.size() - 1, " characters",
                        right_to_left_ ? ", from right to left" : "");
  }
  std::vector<TensorSpec> outputs() const override {
    return {{"text", "BYTES", {-1}}, {"scores", "FP32", {-1}}};
  }

  absl::Status AddOutputs(graph::Graph& graph, graph::Value /*table*/,
                          const PrepareFrame& /*input*/,
                          std::span<const graph::Value> network_outputs) const override {
    graph::Value scores = network_outputs[0];
    if (softmax_) {
      ASSIGN_OR_RETURN(scores, graph.Apply(Softmax{.axis = 2}, {scores}));
    }
    return AddPeakOutputs(graph, "letter", scores, 2).status();
  }

  absl::StatusOr<Question> Ask(ParameterReader& /*parameters*/) const override {
    return Question{.answer = std::bind_front(&TextReader::Lines, this)};
  }

 private:
  Answer Lines(const Seen& seen, std::span<const Tensor> results) const {
    RETURN_IF_ERROR(CheckFinite(seen, results[1]));
    std::vector<std::string> texts;
    std::vector<float> scores;
    const int64_t frames = std::ssize(seen.frames);
    for (int64_t frame = 0; frame < frames; ++frame) {
      const std::span<const int32_t> best = PartOf<int32_t>(results[0], frame);
      const std::span<const float> probabilities = PartOf<float>(results[1], frame);
      std::vector<std::string_view> line;
      float total = 0;
      for (size_t step = 0; step < best.size(); ++step) {
        if (best[step] == kBlank || (step > 0 && best[step] == best[step - 1])) continue;
        line.push_back(letters_[best[step]]);
        total += probabilities[step];
      }
      if (right_to_left_) TurnRound(line);
      texts.push_back(absl::StrJoin(line, ""));
      scores.push_back(line.empty() ? 0 : total / static_cast<float>(line.size()));
    }
    return std::vector{ToWire("text", {frames}, texts),
                       ToWire("scores", DType::kFloat32, {frames}, scores)};
  }

  Labels letters_;  // By class.
  bool softmax_;
  bool right_to_left_;
};

MadeAnswerer MakeTextReader(const Settings& settings, const Trial& trial) {
  const Tensor& scores = trial.outputs.front();
  if (scores.type().rank() != 3 || !IsFloat(scores.dtype())) {
    return Invalid("the network's first output is ", ToString(scores.type()),
                   "; a text recogniser's must be floats [N, steps, classes]");
  }
  if (settings.labels.empty()) {
    return Invalid("a text recogniser needs its dictionary, as label_filename");
  }
  const int64_t classes = scores.shape()[2];
  Labels letters = settings.labels;
  letters.insert(letters.begin() + kBlank, "");
  if (std::ssize(letters) < classes) letters.emplace_back(" ");
  if (std::ssize(letters) != classes) {
    return Invalid("the dictionary has ", settings.labels.size(), " entries, but the output has ",
                   classes, " classes; those must be the blank, the entries, and perhaps a space");
  }
  const bool gives_logits = EndsInLinearLayer(trial) || !LieFromZeroToOne(scores);
  return std::make_unique<TextReader>(std::move(letters), gives_logits,
                                      settings.values.read_text().right_to_left());
}

}  // namespace

AnswerKind TextAnswers() { return {.task = "read_text", .make = MakeTextReader}; }

}  // namespace convlane::models
