// A model's reply, as `convlane infer` shows and saves it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/files/output_guard.h"
#include "client/library/inference.h"

namespace convlane::command {

// Several answers are numbered, each after the word `subject`.
std::string ToText(const client::Answers& answers, std::string_view subject = "frame");

// Says on the standard error if the model's limits left objects out of `input`'s answers.
void NoteOmissions(std::string_view input, const client::Answers& answers);

struct Destination {
  std::filesystem::path path;  // Empty to save nothing.
  std::string owner;           // As `guard` takes it.
  OutputGuard* guard = nullptr;
};

// Under a picture's name, the answers are drawn on the request's frame. Several outputs go to
// NAME.OUTPUT.npy.
absl::Status Save(const Destination& destination, const client::InferRequest& request,
                  const client::InferReply& reply, const client::Answers& answers);

}  // namespace convlane::command
