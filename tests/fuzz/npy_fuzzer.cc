// A .npy file is refused, or gives a tensor that is written and read again unchanged.
#include <algorithm>
#include <string>

#include "absl/log/check.h"
#include "client/files/npy.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto tensor = convlane::ParseNpy(std::as_bytes(std::span(data, size)));
  if (!tensor.ok()) return 0;
  std::string file = convlane::NpyHeader(tensor->type());
  file.append(reinterpret_cast<const char*>(tensor->bytes().data()), tensor->bytes().size());
  const convlane::Tensor again = convlane::ParseNpy(std::as_bytes(std::span(file))).value();
  CHECK(again.type() == tensor->type() && std::ranges::equal(again.bytes(), tensor->bytes()));
  CHECK_EQ(tensor->ToInts().size(), tensor->type().elements());  // UBSan checks each element.
  return 0;
}
