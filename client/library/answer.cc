#include "client/library/answer.h"

#include <algorithm>

namespace convlane::client {
namespace {

void AddOmissions(const Answer& answer, Omissions& omissions) {
  const auto* findings = std::get_if<Findings>(&answer);
  if (findings == nullptr) return;
  omissions.truncated |= findings->truncated;
  for (const std::string& model : findings->cut) {
    if (std::ranges::count(omissions.cut, model) == 0) omissions.cut.push_back(model);
  }
  for (const Finding& finding : findings->list) {
    for (const SecondAnswer& second : finding.then) AddOmissions(second.answer, omissions);
  }
}

}  // namespace

Omissions OmissionsOf(const Answers& answers) {
  Omissions omissions;
  for (const Answer& answer : answers) AddOmissions(answer, omissions);
  return omissions;
}

}  // namespace convlane::client
