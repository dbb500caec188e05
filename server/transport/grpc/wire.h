// Takes large fields out of a serialised protobuf message, and puts them in, without copying them.
// Protobuf itself reads and writes everything else.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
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

// Of a request, outside its tensors' data. Parsing may blow these bytes up some fifty times.
inline constexpr size_t kMaxHeaderBytes = size_t{64} << 10;

// Holds one request to that limit.
class HeaderBudget {
 public:
  // For each level of nesting, the numbers of the fields that lead on. The last hold data.
  using Path = std::initializer_list<std::initializer_list<int>>;

  absl::Status Spend(size_t bytes);
  absl::Status SpendOutside(const absl::Cord& message, Path data, size_t level = 0);

  // Of the data that SpendOutside passed over, in fields with this number.
  int64_t data_bytes(int number) { return data_bytes_[number]; }

 private:
  size_t spent_ = 0;
  std::map<int, int64_t> data_bytes_;
};

// Adds a field of bytes, or a message, to a serialised message.
void AppendField(absl::Cord& message, int number, absl::Cord value);

}  // namespace convlane::rpc
