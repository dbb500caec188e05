// Takes large fields out of a serialised protobuf message, and puts them in, without copying them.
// Protobuf itself reads and writes everything else.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

namespace convlane::rpc {

// Of one message, at its top level. Parsed, each takes many times its two bytes.
inline constexpr int kMaxFields = 4096;

struct SplitMessage {
  std::map<int, std::vector<absl::Cord>> lifted;  // By field number: each occurrence's bytes.
  absl::Cord rest;                                // A message with all the other fields.
};

// Lifts the fields with these numbers, which are bytes or messages.
absl::StatusOr<SplitMessage> Split(const absl::Cord& message, std::initializer_list<int> numbers);

// Adds a field of bytes, or a message, to a serialised message.
void AppendField(absl::Cord& message, int number, absl::Cord value);

// `text`, cut to what gRPC's trailers and a protobuf string can carry.
std::string Sendable(std::string_view text);

}  // namespace convlane::rpc
