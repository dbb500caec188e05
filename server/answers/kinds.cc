#include "server/answers/kinds.h"

#include <algorithm>
#include <array>

#include "absl/log/check.h"

namespace convlane::models {

std::span<const AnswerKind> AnswerKinds() {
  static const std::array kKinds = {
      BoxAnswers(),   ClassAnswers(), ClassMapAnswers(), ImageAnswers(), EmbeddingAnswers(),
      DenseAnswers(), PoseAnswers(),  TextBoxAnswers(),  TextAnswers(),  OutputAnswers()};
  return kKinds;
}

const AnswerKind& AnswerKindOf(const Settings& settings) {
  if (!settings.has_task()) return AnswerKinds().back();
  const std::string_view task =
      settings::Model::descriptor()->FindFieldByNumber(settings.values.task_case())->name();
  const auto kind = std::ranges::find(AnswerKinds(), task, &AnswerKind::task);
  CHECK(kind != AnswerKinds().end()) << task << " has no row";
  return *kind;
}

}  // namespace convlane::models
