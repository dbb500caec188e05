// Every kind of answer.
#pragma once

#include <span>

#include "server/answers/answerer.h"

namespace convlane::models {

std::span<const AnswerKind> AnswerKinds();
const AnswerKind& AnswerKindOf(const Settings& settings);  // For settings that have a task.

// Each stands in the file of its answerer.
AnswerKind BoxAnswers();
AnswerKind ClassAnswers();
AnswerKind ClassMapAnswers();
AnswerKind ImageAnswers();

}  // namespace convlane::models
