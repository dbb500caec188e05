#include "server/transport/grpc/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/errors.h"
#include "proto/wire_format.h"

namespace convlane::rpc {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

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
    const FieldTag tag{input.ReadTag()};
    int length = 0;
    if (!SkipValue(input, tag, length)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the request is not a valid protobuf message: the field at byte ", start, " is broken"));
    }
    const auto number = tag.number();
    if (!tag.is_delimited() || std::ranges::count(numbers, number) == 0) continue;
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
      CodedOutputStream::WriteTagToArray(FieldTag::Delimited(number).bits, header.data());
  end = CodedOutputStream::WriteVarint64ToArray(value.size(), end);
  message.Append(std::string_view(reinterpret_cast<char*>(header.data()), end - header.data()));
  message.Append(std::move(value));
}

}  // namespace convlane::rpc
