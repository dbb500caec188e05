#include "tests/fuzz/mutator.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/ops/tensor.h"

namespace convlane::test {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

std::vector<const FieldDescriptor*> FieldsSet(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

}  // namespace

std::vector<Message*> PartsOf(Message& root) {
  std::vector<Message*> parts = {&root};
  for (size_t next = 0; next < parts.size(); ++next) {
    Message* part = parts[next];
    const auto& access = *part->GetReflection();
    for (const FieldDescriptor* field : FieldsSet(*part)) {
      if (field->message_type() == nullptr) continue;
      if (!field->is_repeated()) parts.push_back(access.MutableMessage(part, field));
      for (int i = 0; field->is_repeated() && i < access.FieldSize(*part, field); ++i) {
        parts.push_back(access.MutableRepeatedMessage(part, field, i));
      }
    }
  }
  return parts;
}

int64_t Mutator::Integer(int64_t near) {
  if (OneIn(3)) return static_cast<int64_t>(static_cast<uint64_t>(near) + random_.Int(-2, 2));
  if (!OneIn(4)) return random_.Int(-1, 8);
  constexpr std::array kBits = {4, 5, 6, 8, 15, 16, 24, 30, 31, 31, 32, 62, 63, 63};
  const uint64_t edge = (uint64_t{1} << Pick(kBits)) + random_.Int(-1, 1);
  return static_cast<int64_t>(OneIn(4) ? -edge : edge);
}

double Mutator::Real() {
  constexpr std::array<double, 8> kEdges = {NAN,   INFINITY, -INFINITY, 3e38,
                                            -3e38, 1e-44,    1e-7,      -0.0};
  if (OneIn(4)) return Pick(kEdges);
  return OneIn(2) ? static_cast<double>(Integer()) : random_.Real(-1, 3);
}

// Names must match to mean anything, so most come from elsewhere in the message.
std::string Mutator::Text(std::string text, std::span<Message* const> parts) {
  for (int tries = OneIn(3) ? 0 : 8; tries > 0; --tries) {
    const Message& part = *Pick(parts);
    std::vector<const Field*> fields = FieldsSet(part);
    std::erase_if(fields, [](const Field* field) { return field->type() != Field::TYPE_STRING; });
    if (fields.empty()) continue;
    const Field* field = Pick(fields);
    const auto& access = *part.GetReflection();
    return field->is_repeated()
               ? access.GetRepeatedString(part, field, Below(access.FieldSize(part, field)))
               : access.GetString(part, field);
  }
  const size_t size = text.size();
  text.resize(size + 16);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  return text;
}

// `index` is within a repeated field, or at its end.
void Mutator::SetValue(Message& message, const Field& field, int index,
                       std::span<Message* const> parts) {
  const auto& access = *message.GetReflection();
  using Access = google::protobuf::Reflection;
  const auto change = [&]<class T>(T (Access::*get)(const Message&, const Field*) const, auto set,
                                   auto make) {
    if (!field.is_repeated()) {
      return (access.*set)(&message, &field, static_cast<T>(make((access.*get)(message, &field))));
    }
    const auto list = access.GetMutableRepeatedFieldRef<T>(&message, &field);
    if (index == list.size()) list.Add(index == 0 ? T() : list.Get(Below(index)));
    list.Set(index, static_cast<T>(make(list.Get(index))));
  };
  const auto integer = [&](auto old) { return Integer(static_cast<int64_t>(old)); };
  const auto real = [&](auto) { return Real(); };
  switch (field.cpp_type()) {
    case Field::CPPTYPE_INT32:
      return change(&Access::GetInt32, &Access::SetInt32, integer);
    case Field::CPPTYPE_INT64:
      return change(&Access::GetInt64, &Access::SetInt64, integer);
    case Field::CPPTYPE_UINT32:
      return change(&Access::GetUInt32, &Access::SetUInt32, integer);
    case Field::CPPTYPE_UINT64:
      return change(&Access::GetUInt64, &Access::SetUInt64, integer);
    case Field::CPPTYPE_ENUM:
      return change(&Access::GetEnumValue, &Access::SetEnumValue, integer);
    case Field::CPPTYPE_FLOAT:
      return change(&Access::GetFloat, &Access::SetFloat, real);
    case Field::CPPTYPE_DOUBLE:
      return change(&Access::GetDouble, &Access::SetDouble, real);
    case Field::CPPTYPE_BOOL:
      return change(&Access::GetBool, &Access::SetBool, std::logical_not());
    case Field::CPPTYPE_STRING:
      return change(&Access::GetString,
                    static_cast<void (Access::*)(Message*, const Field*, std::string) const>(
                        &Access::SetString),
                    [&](std::string old) { return Text(std::move(old), parts); });
    case Field::CPPTYPE_MESSAGE:
      if (!field.is_repeated()) return Mutate(*access.MutableMessage(&message, &field));
      Message& added = *access.AddMessage(&message, &field);
      const int earlier = access.FieldSize(message, &field) - 1;
      if (earlier > 0) added.CopyFrom(access.GetRepeatedMessage(message, &field, Below(earlier)));
      return Mutate(added);
  }
}

void Mutator::Mutate(Message& root) {
  const std::vector<Message*> parts = PartsOf(root);
  Message& message = *Pick(parts);
  const auto& type = *message.GetDescriptor();
  if (type.field_count() == 0) return;
  const std::vector<const Field*> set = FieldsSet(message);
  const Field& field =
      set.empty() || OneIn(4) ? *type.field(Below(type.field_count())) : *Pick(set);
  const auto& access = *message.GetReflection();
  const int size = field.is_repeated() ? access.FieldSize(message, &field) : 0;
  if (!OneIn(5)) return SetValue(message, field, Below(size + 1), parts);
  if (size == 0) return access.ClearField(&message, &field);
  access.SwapElements(&message, &field, Below(size), size - 1);
  if (OneIn(2)) access.RemoveLast(&message, &field);
}

void Mutator::Graft(Message& root, Message& donor) {
  const Message& graft = *Pick(PartsOf(donor));
  std::vector<Message*> places = PartsOf(root);
  std::erase_if(places,
                [&](Message* part) { return part->GetDescriptor() != graft.GetDescriptor(); });
  if (places.empty()) return;
  Message& place = *Pick(places);
  if (OneIn(2)) place.Clear();
  place.MergeFrom(graft);
}

void FitData(std::span<const int64_t> shape, int element_bytes, std::string& data) {
  const auto type = TensorType::Make(DType::kBool, Dims(shape.begin(), shape.end()));
  if (type.ok() && type->elements() <= 4096) data.resize(type->elements() * element_bytes, '\x3c');
}

size_t Emit(std::string_view bytes, uint8_t* data, size_t max_size) {
  if (bytes.size() > max_size) return 0;
  std::ranges::copy(bytes, data);
  return bytes.size();
}

}  // namespace convlane::test
