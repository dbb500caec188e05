#include "kernels/cpu/onednn.h"

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/planners.h"
#include "kernels/host/parallel.h"
#include "kernels/ops/key.h"

namespace convlane::cpu {
namespace {

dnnl::memory::data_type TypeOf(DType dtype) {
  using enum dnnl::memory::data_type;
  if (dtype == DType::kUint8) return u8;
  if (dtype == DType::kInt8) return s8;
  return dtype == DType::kInt32 ? s32 : f32;
}

dnnl::memory::dims Sizes(const Dims& dims) { return {dims.begin(), dims.end()}; }

dnnl::stream& ThreadStream() {
  thread_local dnnl::stream stream(Engine());
  return stream;
}

dnnl::memory Wrap(const Layout& layout, const std::byte* data) {
  return {layout, Engine(), const_cast<std::byte*>(data)};  // oneDNN has no constant memory.
}

void AppendLayout(std::string& key, const Layout& layout) {
  // The size tells whether sums for a zero point follow integer weights.
  AppendToKey(key, layout.get_data_type(), layout.get_size(), layout.get_dims(),
              layout.get_padded_dims(), layout.get_strides(), layout.get_inner_blks(),
              layout.get_inner_idxs());
}

}  // namespace

const dnnl::engine& Engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

absl::Status Catching(absl::FunctionRef<void()> calls) {
  try {
    host::RunWithThreads(host::TeamSize(), calls);
  } catch (const dnnl::error& error) {
    const std::string message = absl::StrCat("oneDNN: ", error.what());
    if (error.status == dnnl_out_of_memory) return absl::ResourceExhaustedError(message);
    if (error.status == dnnl_unimplemented) return absl::UnimplementedError(message);
    return absl::InternalError(message);
  }
  return absl::OkStatus();
}

Layout LayoutOf(const View& view) {
  return {Sizes(view.shape), TypeOf(view.dtype), Sizes(view.strides)};
}

Layout AnyLayout(const Dims& shape, DType dtype) {
  return {Sizes(shape), TypeOf(dtype), dnnl::memory::format_tag::any};
}

dnnl::primitive_attr Attributes(const dnnl::post_ops& post_ops) {
  dnnl::primitive_attr attributes;
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_post_ops(post_ops);
  return attributes;
}

std::optional<Eltwise> EltwiseFor(const Activation& activation) {
  using enum Activation::Kind;
  using enum dnnl::algorithm;
  switch (activation.kind) {
    case kLeakyRelu:
      if (activation.alpha == 0) return std::nullopt;
      return Eltwise{eltwise_relu, activation.alpha};
    case kSigmoid:
      return Eltwise{eltwise_logistic};
    case kSilu:
      return Eltwise{eltwise_swish, 1};
    case kHardSwish:
      return Eltwise{eltwise_hardswish, 1.0F / 6, 0.5F};
    case kGelu:
      return Eltwise{eltwise_gelu_erf};
    case kGeluTanh:
      return Eltwise{eltwise_gelu_tanh};
    case kTanh:
      return Eltwise{eltwise_tanh};
    default:
      return std::nullopt;
  }
}

Packing PackingOf(const Operand& source, const Layout& layout) {
  const Layout given = LayoutOf(source.view);
  const int64_t offset_bytes = source.view.offset * SizeOf(source.view.dtype);
  std::string format = absl::StrCat("oneDNN ", offset_bytes, " ");
  AppendLayout(format, given);
  AppendLayout(format, layout);
  return {.format = format,
          .constants = {source.buffer},
          .bytes = static_cast<int64_t>(layout.get_size()),
          .pack = [=](std::span<const Tensor> constants, std::span<std::byte> packed) {
            return Catching([&] {
              dnnl::memory from = Wrap(given, constants[0].bytes().data() + offset_bytes);
              dnnl::memory to = Wrap(layout, packed.data());
              host::RunWithThreads(
                  1, [&] { dnnl::reorder(from, to).execute(ThreadStream(), from, to); });
            });
          }};
}

Primitive::Primitive(const dnnl::primitive_desc& description, Program& program)
    : description_(description), primitive_(description) {
  const auto bytes = static_cast<int64_t>(description.scratchpad_desc().get_size());
  if (bytes == 0) return;
  const int64_t words = bytes / SizeOf(DType::kInt64) + 1;
  if (words > kMaxElements) throw dnnl::error(dnnl_out_of_memory, "the workspace is too large");
  workspace_ = program.AddBuffer(Buffer::Role::kTemporary,
                                 {.dtype = DType::kInt64, .shape = {words}, .strides = {1}});
}

Task Primitive::TaskFor(const Step& step, std::function<absl::Status(const Bindings&)> run) const {
  Task task =
      cpu::TaskFor(step, {absl::StrCat("oneDNN ", description_.impl_info_str()), std::move(run)});
  if (workspace_) task.writes.push_back(*workspace_);
  return task;
}

absl::Status Primitive::Run(absl::Span<const Argument> arguments, const Bindings& bindings) const {
  return Catching([&] {
    std::unordered_map<int, dnnl::memory> memories;
    const auto add = [&](const Argument& argument) {
      const auto& [id, data, layout] = argument;
      if (data == nullptr) return;
      memories.emplace(
          id, Wrap(layout ? *layout : description_.query_md(dnnl::query::exec_arg_md, id), data));
    };
    std::ranges::for_each(arguments, add);
    if (workspace_) add({DNNL_ARG_SCRATCHPAD, bindings.Address(*workspace_)});
    const host::FlushSubnormals flush;
    // On OpenMP, this returns when the work is done.
    primitive_.execute(ThreadStream(), memories);
  });
}

}  // namespace convlane::cpu
