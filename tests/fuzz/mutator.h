// Changes a protobuf message field by field. Changed bytes would seldom parse.
#pragma once

#include <google/protobuf/message.h>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tests/tester/random.h"

// libFuzzer's own mutation of bytes.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace convlane::test {

class Mutator {
 public:
  using Message = google::protobuf::Message;

  explicit Mutator(unsigned seed) : random_(seed) {}

  // Sets, adds, repeats or removes one field, anywhere in `root`.
  void Mutate(Message& root);
  // Merges a part of `donor` into a part of `root` that has its type.
  void Graft(Message& root, Message& donor);

  bool OneIn(int count) { return random_.Int(1, count) == 1; }
  int Below(size_t count) { return static_cast<int>(random_.Int(0, int64_t(count) - 1)); }
  template <class Range>
  auto& Pick(Range&& range) {
    return range[Below(std::size(range))];
  }
  int64_t Integer(int64_t near = 1);  // Mostly small; else at the edge of a type.
  double Real();

 private:
  using Field = google::protobuf::FieldDescriptor;

  void SetValue(Message& message, const Field& field, int index, std::span<Message* const> parts);
  std::string Text(std::string text, std::span<Message* const> parts);

  Random random_;
};

// `root` and every message in it.
std::vector<Mutator::Message*> PartsOf(Mutator::Message& root);

// Gives a tensor's data the size that its shape needs, unless that is large or invalid.
void FitData(std::span<const int64_t> shape, int element_bytes, std::string& data);

inline std::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// What a custom mutator returns: the size of `bytes`, copied to `data`, or 0 if they do not fit.
size_t Emit(std::string_view bytes, uint8_t* data, size_t max_size);

}  // namespace convlane::test
