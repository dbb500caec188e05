#include "server/models/ports.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::models {
namespace {

using Configured = google::protobuf::RepeatedPtrField<settings::Port>;
using onnx::kDynamic;

constexpr int kMaxBatchSize = 4096;

const settings::Port* Find(const Configured& configured, const std::string& name) {
  const auto found = std::ranges::find(configured, name, &settings::Port::name);
  return found == configured.end() ? nullptr : &*found;
}

// The indices of `ports`: first those that are configured, in that order.
std::vector<int> InOrder(const Configured& configured, const std::vector<onnx::Port>& ports) {
  std::vector<int> order(ports.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) {
    return std::ranges::find(configured, ports[index].name, &settings::Port::name) -
           configured.begin();
  });
  return order;
}

absl::Status CheckNames(const Configured& configured, const std::vector<onnx::Port>& ports,
                        std::string_view kind) {
  std::vector<std::string_view> names;
  for (const onnx::Port& port : ports) names.push_back(port.name);
  for (const settings::Port& port : configured) {
    if (std::ranges::count(names, port.name()) > 0) continue;
    return Invalid("the settings name the ", kind, " ", Quoted(port.name()),
                   DidYouMean(port.name(), names), ", which the network does not have; it has ",
                   ListNames(names));
  }
  return absl::OkStatus();
}

bool HasOpenAxis0(const onnx::Port& port) {
  return !port.shape.empty() && port.shape[0] == kDynamic;
}

// Whether requests have a batch axis, and how long it may be.
absl::StatusOr<int> MaxBatchSize(const onnx::Model& model, const settings::Model& values) {
  RETURN_IF_ERROR(CheckRange("max_batch_size", values.max_batch_size(), 0, kMaxBatchSize));
  for (const onnx::Port& port : model.inputs()) {
    if (!port.default_value) continue;
    if (values.max_batch_size() == 0) return 0;
    return Invalid("the input ", Quoted(port.name), " is optional, so max_batch_size must be 0");
  }
  if (values.max_batch_size() > 0) {
    const auto takes_batches = [&](const onnx::Port& port) {
      return HasOpenAxis0(port) ||
             (values.max_batch_size() == 1 && !port.shape.empty() && port.shape[0] == 1);
    };
    if (model.batchable().ok() || std::ranges::all_of(model.inputs(), takes_batches)) {
      return values.max_batch_size();
    }
    return Invalid("max_batch_size is ", values.max_batch_size(),
                   ", but the network cannot be batched: ", model.batchable().message());
  }
  // As in Triton, dims that leave the batch axis out turn batching on.
  bool wanted = !values.has_max_batch_size();
  for (const onnx::Port& port : model.inputs()) {
    if (const settings::Port* given = Find(values.input(), port.name);
        given && given->dims_size()) {
      wanted = (given->has_reshape() ? given->reshape().shape_size() : given->dims_size()) <
               std::ssize(port.shape);
    }
  }
  const auto is_batch = [](const onnx::Port& port) {
    return port.shape.size() > 1 && (HasOpenAxis0(port) || port.shape[0] == 1);
  };
  const bool possible = model.batchable().ok() && std::ranges::all_of(model.inputs(), is_batch);
  return wanted && possible ? kDefaultMaxBatch : 0;
}

absl::Status ApplyDims(const settings::Port& given, bool is_batched, TensorSpec& spec,
                       Ports::Link& link) {
  const auto with_batch = [&](const auto& sizes) {
    Dims shape(sizes.begin(), sizes.end());
    if (is_batched) shape.insert(shape.begin(), kDynamic);
    return shape;
  };
  const Dims dims = with_batch(given.dims());
  Dims inner = given.has_reshape() ? with_batch(given.reshape().shape()) : dims;
  // Triton has no empty dims, so ones stand for a scalar.
  const bool is_scalar = spec.shape.size() == (is_batched ? 1 : 0) &&
                         std::ranges::count(inner, 1) == std::ssize(inner) - is_batched;
  if (is_scalar) inner = spec.shape;
  const auto is_size = [](int64_t size) { return size > 0 || size == kDynamic; };
  if (!ShapesAgree(inner, spec.shape) || !std::ranges::all_of(dims, is_size) ||
      !std::ranges::all_of(inner, is_size)) {
    return Invalid("the settings give ", Quoted(spec.name), " the shape ", ToString(inner),
                   is_batched ? " with its batch axis" : "", "; the network's is ",
                   ToString(spec.shape));
  }
  if (!given.has_reshape() && !is_scalar) {
    std::ranges::transform(dims, spec.shape, spec.shape.begin(),
                           [](int64_t a, int64_t b) { return std::max(a, b); });
    return absl::OkStatus();
  }
  const auto fixed_elements = [](const Dims& shape) {
    double product = 1;
    for (const int64_t size : shape) product *= static_cast<double>(std::abs(size));
    return product;
  };
  if (std::ranges::count(dims, kDynamic) != std::ranges::count(inner, kDynamic) ||
      fixed_elements(dims) != fixed_elements(inner)) {
    return Invalid("the settings reshape ", Quoted(spec.name), " between ", ToString(dims), " and ",
                   ToString(inner), ", which differ in size");
  }
  spec.shape = dims;
  link.reshape = inner;
  return absl::OkStatus();
}

absl::StatusOr<TensorSpec> Serve(const onnx::Port& port, const settings::Port* given,
                                 bool is_batched, Ports::Link& link) {
  // ONNX allows any bytes, but no client could send them or read a reply that held them.
  if (!IsUtf8(port.name)) return Invalid("the name ", Quoted(port.name), " is not UTF-8 text");
  TensorSpec spec{port.name, std::string(ToString(port.dtype)), port.shape};
  if (is_batched) {
    if (spec.shape.empty()) return Invalid(Quoted(port.name), " has no axis for max_batch_size");
    spec.shape[0] = kDynamic;
  }
  spec.is_optional = port.default_value.has_value();
  // As Triton completes a config. It batches no model whose axis 0 is fixed.
  if ((given == nullptr || given->dims().empty()) &&
      (is_batched ? port.shape == Dims{kDynamic} : port.shape.empty())) {
    link.reshape = spec.shape;
    spec.shape.push_back(1);
  }
  if (given == nullptr) return spec;
  const std::string& type = settings::Port::DataType_Name(given->data_type());
  if (given->has_data_type() && type != "TYPE_" + spec.datatype) {
    return Invalid("the settings give ", Quoted(port.name), " the type ", type,
                   "; the network's is TYPE_", spec.datatype);
  }
  if (given->dims_size() > 0) {
    RETURN_IF_ERROR(ApplyDims(*given, is_batched, spec, link));
  }
  spec.label_filename = given->label_filename();
  if (given->format() == settings::Port::FORMAT_NCHW) spec.format = TensorSpec::Format::kNchw;
  if (given->format() == settings::Port::FORMAT_NHWC) spec.format = TensorSpec::Format::kNhwc;
  return spec;
}

}  // namespace

absl::StatusOr<Ports> MakePorts(const onnx::Model& model, const Settings& settings) {
  const settings::Model& values = settings.values;
  RETURN_IF_ERROR(CheckNames(values.input(), model.inputs(), "input"));
  RETURN_IF_ERROR(CheckNames(values.output(), model.outputs(), "output"));
  Ports ports;
  Signature& signature = ports.signature;
  ASSIGN_OR_RETURN(signature.max_batch_size, MaxBatchSize(model, values));
  const bool is_batched = signature.max_batch_size > 0;

  ports.inputs.resize(model.inputs().size());
  for (const int index : InOrder(values.input(), model.inputs())) {
    const onnx::Port& port = model.inputs()[index];
    Ports::Link& link = ports.inputs[index] = {index};
    ASSIGN_OR_RETURN(TensorSpec spec,
                     Serve(port, Find(values.input(), port.name), is_batched, link));
    if (is_batched && spec.format == TensorSpec::Format::kNone) {
      spec.format = PictureLayout(spec.shape);
    }
    signature.inputs.push_back(std::move(spec));
  }
  for (const int index : InOrder(values.output(), model.outputs())) {
    const onnx::Port& port = model.outputs()[index];
    const settings::Port* given = Find(values.output(), port.name);
    if (given == nullptr && !values.output().empty()) continue;
    Ports::Link& link = ports.outputs.emplace_back(index);
    ASSIGN_OR_RETURN(signature.outputs.emplace_back(), Serve(port, given, is_batched, link));
  }
  for (const auto& [key, value] : values.parameters()) {
    signature.parameters[key] = value.string_value();
  }
  return ports;
}

const TensorSpec& Ports::InputNamed(std::string_view name) const {
  return *std::ranges::find(signature.inputs, name, &TensorSpec::name);
}

bool ShapesAgree(const Dims& a, const Dims& b) {
  return std::ranges::equal(
      a, b, [](int64_t x, int64_t y) { return x == y || x == kDynamic || y == kDynamic; });
}

Dims Refitted(const Dims& shape, const Dims& from, Dims to) {
  auto open = to.begin();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != kDynamic) continue;
    open = std::find(open, to.end(), kDynamic);
    *open++ = shape[axis];
  }
  return to;
}

}  // namespace convlane::models
