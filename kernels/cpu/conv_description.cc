#include "kernels/cpu/conv_description.h"

#include <algorithm>
#include <string_view>

namespace convlane::cpu {

Operand Grouped(Operand weights, int64_t groups) {
  if (groups == 1) return weights;
  View& view = weights.view;
  view.shape[0] /= groups;
  view.strides.insert(view.strides.begin(), view.strides[0] * view.shape[0]);
  view.shape.insert(view.shape.begin(), groups);
  return weights;
}

// The strides of axes of size 1 are arbitrary in a view, but oneDNN compares them.
Layout ImageLayout(const View& view) { return LayoutOf(View::ChannelsLast(view.type())); }

ConvDescription DescribeConv(std::span<const Window> windows, const View& x, const View& weights,
                             const Layout& bias, const View& result,
                             const dnnl::primitive_attr& attributes) {
  dnnl::memory::dims strides;
  dnnl::memory::dims gaps;
  dnnl::memory::dims pads_before;
  dnnl::memory::dims pads_after;
  for (const Window& window : windows) {
    strides.push_back(window.stride());
    gaps.push_back(window.dilation() - 1);
    pads_before.push_back(window.pad_before());
    pads_after.push_back(std::max(window.overhang(), 0));
  }
  ConvDescription description{
      Engine(),
      dnnl::prop_kind::forward_inference,
      dnnl::algorithm::convolution_direct,
      ImageLayout(x),
      AnyLayout(weights.shape, x.dtype == DType::kUint8 ? DType::kInt8 : DType::kFloat32),
      bias,
      ImageLayout(result),
      strides,
      gaps,
      pads_before,
      pads_after,
      attributes};
  // For a window that covers the whole input and gives one channel, oneDNN 3.13's inner product
  // asks for the weights channels first, and then reads them channels last.
  if (result.shape[1] == 1 && std::string_view(description.impl_info_str()).starts_with("ip:")) {
    description.next_impl();
  }
  return description;
}

}  // namespace convlane::cpu
