// Steps through the fields of a serialised protobuf message, without parsing their values.
#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <cstdint>

namespace convlane {

// What stands before a field's value.
struct FieldTag {
  enum Kind : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  static constexpr int kKindBits = 3;

  static constexpr FieldTag Delimited(int number) {
    return {static_cast<uint32_t>(number) << kKindBits | kDelimited};
  }

  constexpr int number() const { return static_cast<int>(bits >> kKindBits); }
  constexpr uint32_t kind() const { return bits & ((1U << kKindBits) - 1); }
  constexpr bool is_delimited() const { return kind() == kDelimited; }
  bool operator==(const FieldTag&) const = default;

  uint32_t bits = 0;  // As ReadTag gives them.
};

// Passes over a field's value, and sets `length` for one that is delimited. False for a field that
// is broken, and for a group, which none of the messages that we read has.
inline bool SkipValue(google::protobuf::io::CodedInputStream& input, FieldTag tag, int& length) {
  if (tag.number() == 0) return false;
  uint64_t ignored = 0;
  switch (tag.kind()) {
    case FieldTag::kVarint:
      return input.ReadVarint64(&ignored);
    case FieldTag::kFixed64:
      return input.Skip(sizeof(uint64_t));
    case FieldTag::kFixed32:
      return input.Skip(sizeof(uint32_t));
    case FieldTag::kDelimited:
      return input.ReadVarintSizeAsInt(&length) && input.Skip(length);
    default:
      return false;
  }
}

}  // namespace convlane
