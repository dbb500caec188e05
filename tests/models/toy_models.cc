#include "tests/models/toy_models.h"

#include <onnx/defs/parser.h>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace convlane::test {

std::string Onnx(std::string_view graph, const std::map<std::string, Tensor>& constants,
                 const Metadata& metadata) {
  const std::string text = absl::StrCat(R"(<ir_version: 8, opset_import: ["" : 17]> toy )", graph);
  ::onnx::ModelProto model;
  const auto parsed = ::onnx::OnnxParser::Parse(model, text.c_str());
  CHECK(parsed.IsOK()) << parsed.ErrorMessage();
  for (const auto& [name, tensor] : constants) {
    ::onnx::TensorProto& constant = *model.mutable_graph()->add_initializer();
    constant.set_name(name);
    constant.set_data_type(IsFloat(tensor.dtype()) ? ::onnx::TensorProto::FLOAT
                                                   : ::onnx::TensorProto::INT64);
    constant.mutable_dims()->Add(tensor.shape().begin(), tensor.shape().end());
    constant.set_raw_data(tensor.bytes().data(), tensor.bytes().size());
  }
  for (const auto& [key, value] : metadata) {
    ::onnx::StringStringEntryProto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  return model.SerializeAsString();
}

std::string Scaler(float factor) {
  return Onnx("(float[N, 4] x) => (float[N, 4] y) { y = Mul(x, factor) }",
              {{"factor", Tensor::Floats({1}, {&factor, 1})}});
}

std::string ExternalScaler(const std::string& location) {
  ::onnx::ModelProto model;
  CHECK(model.ParseFromString(Scaler(0)));
  ::onnx::TensorProto& factor = *model.mutable_graph()->mutable_initializer(0);
  factor.clear_raw_data();
  factor.set_data_location(::onnx::TensorProto::EXTERNAL);
  ::onnx::StringStringEntryProto& entry = *factor.add_external_data();
  entry.set_key("location");
  entry.set_value(location);
  return model.SerializeAsString();
}

std::string FixedHead(const Tensor& head, const Metadata& metadata) {
  return Onnx(absl::StrCat("(float[1, 3, 64, 64] images) => (float[",
                           absl::StrJoin(head.shape(), ", "), R"(] output) {
                             pooled = ReduceMax<axes = [1], keepdims = 0>(images)
                             brightest = ReduceMax<axes = [1, 2]>(pooled)
                             one = Div(brightest, brightest)
                             output = Mul(one, head)
                           })"),
              {{"head", head}}, metadata);
}

Tensor Head(int anchors, int channels, const std::map<int, std::vector<float>>& rows,
            bool transposed) {
  std::vector<float> values(anchors * channels);
  for (const auto& [anchor, row] : rows) {
    for (int c = 0; c < std::ssize(row); ++c) {
      values[transposed ? c * anchors + anchor : anchor * channels + c] = row[c];
    }
  }
  return Tensor::Floats(transposed ? Dims{1, channels, anchors} : Dims{1, anchors, channels},
                        values);
}

}  // namespace convlane::test
