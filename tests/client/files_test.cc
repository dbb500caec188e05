// tests/e2e/clients/test_command_files.py reads the files that NumPy itself writes.
#include "client/files/files.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "client/files/npy.h"

namespace convlane {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<Tensor> Parse(std::string_view file) {
  return ParseNpy(std::as_bytes(std::span(file)));
}

std::string RefusalOf(const std::string& header) {
  const std::string start = {
      '\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, static_cast<char>(header.size()), 0};
  return std::string(Parse(start + header + "data").status().message());
}

TEST(Npy, ReadsWhatItWritesAndNothingShorter) {
  for (const Dims& shape : {Dims{}, Dims{3}, Dims{0, 2}, Dims{2, 1, 3}}) {
    for (const DType dtype : {DType::kFloat16, DType::kInt64, DType::kBool}) {
      const TensorType type = TensorType::Make(dtype, shape).value();
      const std::string file = NpyHeader(type) + std::string(type.bytes(), '\1');
      EXPECT_EQ(NpyHeader(type).size() % 64, 0);
      EXPECT_EQ(Parse(file).value().type(), type);
      for (size_t size = 0; size < file.size(); ++size) {
        ASSERT_FALSE(Parse(file.substr(0, size)).ok()) << size;
      }
    }
  }
}

TEST(Npy, NamesWhatIsWrongWithAHeader) {
  const std::string start = "{'descr': '<f4', 'fortran_order': False, 'shape': ";
  EXPECT_EQ(RefusalOf(start + "(1L,)}"), "");
  EXPECT_THAT(RefusalOf(start + "(1000000000,)}"), HasSubstr("has 4 bytes"));
  EXPECT_THAT(RefusalOf(start + "(4294967296, 4294967296)}"), HasSubstr("more than"));
  EXPECT_THAT(RefusalOf(start + "(-1,)}"), HasSubstr("negative"));
  EXPECT_THAT(RefusalOf(start + "(x,)}"), HasSubstr("not a 64-bit integer"));
  EXPECT_THAT(RefusalOf(start), HasSubstr("no shape"));
  EXPECT_THAT(RefusalOf("{'descr': '<f4', 'shape': (1,)}"), HasSubstr("no fortran_order"));
  EXPECT_THAT(RefusalOf("{'descr':'"), HasSubstr("no element type"));
}

TEST(Converted, RoundsToEvenAndSaturates) {
  const Tensor values = Tensor::Floats({5}, std::array{-3.0F, 0.5F, 1.5F, 300.0F, NAN});
  EXPECT_THAT(Converted(values, DType::kUint8).ToInts(), ElementsAre(0, 0, 2, 255, 0));
}

}  // namespace
}  // namespace convlane
