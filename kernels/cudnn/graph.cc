#include "kernels/cudnn/graph.h"

#include <utility>

#include "kernels/ops/key.h"

// cuDNN has deprecated how to ask for NaN's treatment, but has no other way.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace convlane::cudnn {
namespace {

using Source = Graph::Tensor::Source;
using Tensors = std::vector<Descriptor>;  // An operation's inputs, then its output.

Descriptor DescribeTensor(const Graph::Tensor& tensor, int64_t unique_id) {
  const View& view = tensor.view;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           view.dtype == DType::kFloat16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT)
      .Set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, view.shape)
      .Set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, view.strides)
      .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, unique_id)
      .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{kAlignmentBytes})
      .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, tensor.source == Source::kVirtual)
      .Set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, tensor.source == Source::kScalar)
      .Finalize();
}

Descriptor DescribeConvolution(const Sweep& sweep, const Tensors& tensors) {
  const Descriptor settings =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION)
          .Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::ssize(sweep.taps))
          .Set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, sweep.pads_before)
          .Set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, sweep.pads_after)
          .Set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, sweep.dilations)
          .Set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, sweep.strides)
          .Finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensors[0])
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensors[1])
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensors[2])
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, settings)
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .Finalize();
}

std::vector<cudnnFraction_t> Fractions(const std::vector<int64_t>& values) {
  std::vector<cudnnFraction_t> fractions;
  for (const int64_t value : values) fractions.push_back({.numerator = value, .denominator = 1});
  return fractions;
}

Descriptor DescribePool(cudnnResampleMode_t mode, const Sweep& sweep, const Tensors& tensors) {
  const bool is_max = mode == CUDNN_RESAMPLE_MAXPOOL;
  const Descriptor settings =
      Descriptor(CUDNN_BACKEND_RESAMPLE_DESCRIPTOR)
          .Set(CUDNN_ATTR_RESAMPLE_MODE, CUDNN_TYPE_RESAMPLE_MODE, mode)
          .Set(CUDNN_ATTR_RESAMPLE_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .Set(CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
               is_max ? CUDNN_NOT_PROPAGATE_NAN : CUDNN_PROPAGATE_NAN)
          .Set(CUDNN_ATTR_RESAMPLE_PADDING_MODE, CUDNN_TYPE_PADDING_MODE,
               is_max ? CUDNN_NEG_INF_PAD : CUDNN_ZERO_PAD)
          .Set(CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::ssize(sweep.taps))
          .Set(CUDNN_ATTR_RESAMPLE_WINDOW_DIMS, CUDNN_TYPE_FRACTION, Fractions(sweep.taps))
          .Set(CUDNN_ATTR_RESAMPLE_PRE_PADDINGS, CUDNN_TYPE_FRACTION, Fractions(sweep.pads_before))
          .Set(CUDNN_ATTR_RESAMPLE_POST_PADDINGS, CUDNN_TYPE_FRACTION, Fractions(sweep.pads_after))
          .Set(CUDNN_ATTR_RESAMPLE_STRIDES, CUDNN_TYPE_FRACTION, Fractions(sweep.strides))
          .Finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR)
      .Set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC, tensors[0])
      .Set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC, tensors[1])
      .Set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_ALPHA, CUDNN_TYPE_DOUBLE, 1.0)
      .Set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_BETA, CUDNN_TYPE_DOUBLE, 0.0)
      .Set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC, settings)
      .Finalize();
}

Descriptor DescribeProduct(const Tensors& tensors) {
  const Descriptor settings =
      Descriptor(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
          .Set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .Finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
      .Set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, tensors[0])
      .Set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, tensors[1])
      .Set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, tensors[2])
      .Set(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings)
      .Finalize();
}

Descriptor DescribeAttention(const Tensors& tensors) {
  return Descriptor(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
      .Set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, tensors[0])
      .Set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, tensors[1])
      .Set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, tensors[2])
      .Set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, tensors[3])
      .Set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, tensors[4])
      .Finalize();
}

Descriptor DescribePointwise(cudnnPointwiseMode_t mode, const Ramp& ramp, const Tensors& tensors) {
  Descriptor settings(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  settings.Set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  if (mode == CUDNN_POINTWISE_RELU_FWD) {
    settings
        .Set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN)
        .Set(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP, CUDNN_TYPE_DOUBLE, ramp.low)
        .Set(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, CUDNN_TYPE_DOUBLE, ramp.high)
        .Set(CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, CUDNN_TYPE_DOUBLE, ramp.slope_below);
  }
  if (mode == CUDNN_POINTWISE_SWISH_FWD) {
    settings.Set(CUDNN_ATTR_POINTWISE_SWISH_BETA, CUDNN_TYPE_DOUBLE, 1.0);
  }
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings.Finalize())
      .Set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, tensors.front())
      .Set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, tensors.back())
      .Set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, CUDNN_TYPE_FLOAT, 1.0F)
      .Set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, 1.0F);
  if (tensors.size() == 3) operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, tensors[1]);
  return operation.Finalize();
}

}  // namespace

Graph::Id Graph::Add(Tensor tensor) {
  tensors_.push_back(std::move(tensor));
  return std::ssize(tensors_) - 1;
}

Graph::Id Graph::Add(Node node, View result) {
  result.dtype = DType::kFloat32;
  node.output = Add(Tensor{.view = std::move(result)});
  return nodes_.emplace_back(std::move(node)).output;
}

Graph::Id Graph::Input(int index, View view) {
  return Add({.source = Source::kInput, .index = index, .view = std::move(view)});
}

Graph::Id Graph::Packed(int index, View view) {
  return Add({.source = Source::kPacked, .index = index, .view = std::move(view)});
}

Graph::Id Graph::Scalar(float value) {
  const Dims ones(tensors_.front().view.rank(), 1);
  return Add(
      {.source = Source::kScalar, .scalar = value, .view = {.shape = ones, .strides = ones}});
}

Graph::Id Graph::Convolve(Id x, Id weights, const Sweep& sweep, const View& result) {
  return Add({.kind = Node::Kind::kConvolve, .inputs = {x, weights}, .sweep = sweep}, result);
}

Graph::Id Graph::Pool(cudnnResampleMode_t mode, Id x, const Sweep& sweep, const View& result) {
  return Add({.kind = Node::Kind::kPool, .mode = mode, .inputs = {x}, .sweep = sweep}, result);
}

Graph::Id Graph::Multiply(Id a, Id b, const View& result) {
  return Add({.kind = Node::Kind::kMultiply, .inputs = {a, b}}, result);
}

Graph::Id Graph::Attend(Id queries, Id keys, Id values, float scale, const View& result) {
  return Add({.kind = Node::Kind::kAttend, .inputs = {queries, keys, values, Scalar(scale)}},
             result);
}

Graph::Id Graph::Apply(cudnnPointwiseMode_t mode, Id x, std::optional<Id> other, const Ramp& ramp) {
  Node node{.kind = Node::Kind::kApply, .mode = mode, .inputs = {x}, .ramp = ramp};
  if (other) node.inputs.push_back(*other);
  return Add(std::move(node), tensors_[x].view);
}

void Graph::Store(DType dtype) {
  Tensor& result = tensors_[nodes_.back().output];
  result.source = Source::kResult;
  result.view.dtype = dtype;
}

bool Graph::MultipliesFp32() const {
  const Node& first = nodes_.front();
  return first.kind != Node::Kind::kPool && tensors_[first.inputs[0]].view.dtype == DType::kFloat32;
}

std::string Graph::Key() const {
  std::string key;
  AppendToKey(key, tensors_.size());
  for (const Tensor& tensor : tensors_) {
    AppendToKey(key, tensor.source, tensor.view.dtype, tensor.view.shape, tensor.view.strides);
  }
  for (const Node& node : nodes_) {
    const auto& [taps, strides, dilations, pads_before, pads_after] = node.sweep;
    AppendToKey(key, node.kind, node.mode, node.inputs, node.output, taps, strides, dilations,
                pads_before, pads_after, node.ramp.low, node.ramp.high, node.ramp.slope_below);
  }
  return key;
}

std::vector<Descriptor> Graph::Describe() const {
  Tensors all;
  for (Id id = 0; id < std::ssize(tensors_); ++id) {
    all.push_back(DescribeTensor(tensors_[id], UniqueId(id)));
  }
  std::vector<Descriptor> operations;
  for (const Node& node : nodes_) {
    Tensors tensors;
    for (const Id input : node.inputs) tensors.push_back(all[input]);
    tensors.push_back(all[node.output]);
    switch (node.kind) {
      case Node::Kind::kConvolve:
        operations.push_back(DescribeConvolution(node.sweep, tensors));
        break;
      case Node::Kind::kPool:
        operations.push_back(
            DescribePool(static_cast<cudnnResampleMode_t>(node.mode), node.sweep, tensors));
        break;
      case Node::Kind::kMultiply:
        operations.push_back(DescribeProduct(tensors));
        break;
      case Node::Kind::kAttend:
        operations.push_back(DescribeAttention(tensors));
        break;
      case Node::Kind::kApply:
        operations.push_back(
            DescribePointwise(static_cast<cudnnPointwiseMode_t>(node.mode), node.ramp, tensors));
        break;
    }
  }
  return operations;
}

}  // namespace convlane::cudnn
