// Every kind of answer.
#pragma once

#include <span>

#include "server/answers/answerer.h"

namespace convlane::models {

std::span<const AnswerKind> AnswerKinds();
const AnswerKind& AnswerKindOf(const Settings& settings);  // With no task, OutputAnswers.

// Each stands in the file of its answerer.
AnswerKind BoxAnswers();
AnswerKind ClassAnswers();
AnswerKind ClassMapAnswers();
AnswerKind ImageAnswers();
AnswerKind EmbeddingAnswers();
AnswerKind DenseAnswers();
AnswerKind PoseAnswers();
AnswerKind TextBoxAnswers();
AnswerKind TextAnswers();
AnswerKind OutputAnswers();

}  // namespace convlane::models
