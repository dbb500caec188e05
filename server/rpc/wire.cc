#include "server/rpc/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <utf8_validity.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/errors.h"

namespace convlane::rpc {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
constexpr int kTypeBits = 3;
constexpr uint32_t kTypeMask = (1U << kTypeBits) - 1;

// Passes over a field's value. `length` is set for one that is delimited.
bool SkipValue(CodedInputStream& input, uint32_t tag, int& length) {
  uint64_t ignored = 0;
  switch (tag & kTypeMask) {
    case kVarint:
      return input.ReadVarint64(&ignored);
    case kFixed64:
      return input.Skip(sizeof(uint64_t));
    case kFixed32:
      return input.Skip(sizeof(uint32_t));
    case kDelimited:
      return input.ReadVarintSizeAsInt(&length) && input.Skip(length);
    default:
      return false;
  }
}

}  // namespace

absl::StatusOr<SplitMessage> Split(const absl::Cord& message, std::initializer_list<int> numbers) {
  google::protobuf::io::CordInputStream stream(&message);
  CodedInputStream input(&stream);
  SplitMessage split;
  int kept_from = 0;
  for (int fields = 0; input.CurrentPosition() < message.size(); ++fields) {
    if (fields == kMaxFields) {
      return absl::InvalidArgumentError(
          absl::StrCat("the request has more than ", kMaxFields, " fields"));
    }
    const int start = input.CurrentPosition();
    const uint32_t tag = input.ReadTag();
    int length = 0;
    if (tag == 0 || !SkipValue(input, tag, length)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the request is not a valid protobuf message: the field at byte ", start, " is broken"));
    }
    const auto number = static_cast<int>(tag >> kTypeBits);
    if ((tag & kTypeMask) != kDelimited || std::ranges::count(numbers, number) == 0) continue;
    split.rest.Append(message.Subcord(kept_from, start - kept_from));
    kept_from = input.CurrentPosition();
    split.lifted[number].push_back(message.Subcord(kept_from - length, length));
  }
  split.rest.Append(message.Subcord(kept_from, message.size() - kept_from));
  return split;
}

absl::Status HeaderBudget::Spend(size_t bytes) {
  spent_ += bytes;
  if (spent_ <= kMaxHeaderBytes) return absl::OkStatus();
  return Invalid("besides its tensors' data, the request has at least ", spent_,
                 " bytes; the limit is ", kMaxHeaderBytes);
}

absl::Status HeaderBudget::SpendOutside(const absl::Cord& message, Path data, size_t level) {
  ASSIGN_OR_RETURN(const SplitMessage split, Split(message, data.begin()[level]));
  RETURN_IF_ERROR(Spend(split.rest.size()));
  for (const auto& [number, parts] : split.lifted) {
    RETURN_IF_ERROR(Spend(parts.size()));
    for (const absl::Cord& part : parts) {
      if (level + 1 < data.size()) {
        RETURN_IF_ERROR(SpendOutside(part, data, level + 1));
      } else {
        data_bytes_[number] += static_cast<int64_t>(part.size());
      }
    }
  }
  return absl::OkStatus();
}

void AppendField(absl::Cord& message, int number, absl::Cord value) {
  std::array<uint8_t, 16> header{};
  uint8_t* end =
      CodedOutputStream::WriteTagToArray(number << kTypeBits | kDelimited, header.data());
  end = CodedOutputStream::WriteVarint64ToArray(value.size(), end);
  message.Append(std::string_view(reinterpret_cast<char*>(header.data()), end - header.data()));
  message.Append(std::move(value));
}

std::string Sendable(std::string_view text) {
  // Clients take 8 kB of trailers, and escaping may triple a message.
  constexpr size_t kMaxBytes = 2000;
  const size_t valid = utf8_range::SpanStructurallyValid(text.substr(0, kMaxBytes));
  return absl::StrCat(text.substr(0, valid), valid < text.size() ? "..." : "");
}

}  // namespace convlane::rpc
