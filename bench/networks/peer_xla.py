"""XLA as a peer: the ONNX file as one JAX function, channels-last, with constant weights.

It knows the operators of the networks in compare.py, with the attributes that they use.
"""

import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax import lax
from onnx.reference import ReferenceEvaluator

TO_LAST = (0, 2, 3, 1)
TO_FIRST = (0, 3, 1, 2)  # Also where each of ONNX's axes lies in a channels-last array.


@dataclass
class Image:
    """An [N, C, H, W] value that is held as [N, H, W, C]."""

    pixels: Any


def plain(value: Any) -> Any:
    return value.pixels.transpose(TO_FIRST) if isinstance(value, Image) else value


def pixels(value: Any) -> Any:
    if isinstance(value, Image):
        return value.pixels
    return value.reshape((1,) * (4 - value.ndim) + value.shape).transpose(TO_LAST)


def pairs(pads: list[int]) -> list[tuple[int, int]]:
    return [(pads[0], pads[2]), (pads[1], pads[3])]


def conv(x: Any, w: Any, bias: Any = 0, **at: Any) -> Image:
    y = lax.conv_general_dilated(
        pixels(x),
        pixels(w),
        at["strides"],
        pairs(at["pads"]),
        rhs_dilation=at["dilations"],
        dimension_numbers=("NHWC", "OHWI", "NHWC"),
        feature_group_count=at["group"],
    )
    return Image(y + bias)


def conv_transpose(x: Any, w: Any, bias: Any = 0, **at: Any) -> Image:
    assert not any(at["pads"]) and at["group"] == 1
    flipped = w[:, :, ::-1, ::-1].transpose(2, 3, 0, 1)
    return Image(lax.conv_transpose(pixels(x), flipped, at["strides"], "VALID") + bias)


def max_pool(x: Any, **at: Any) -> Image:
    assert not at.get("ceil_mode")
    x = pixels(x)
    window, strides = (1, *at["kernel_shape"], 1), (1, *at["strides"], 1)
    pads = [(0, 0), *pairs(at["pads"]), (0, 0)]
    return Image(lax.reduce_window(x, np.array(-np.inf, x.dtype), lax.max, window, strides, pads))


def resize(x: Any, _region: Any, scales: Any, **at: Any) -> Image:
    assert at["mode"] == b"nearest" and not any(scales % 1)
    return Image(pixels(x).repeat(int(scales[2]), 1).repeat(int(scales[3]), 2))


def concat(*parts: Any, axis: int) -> Any:
    if isinstance(parts[0], Image):
        return Image(jnp.concatenate([pixels(part) for part in parts], TO_FIRST[axis]))
    return jnp.concatenate(parts, axis)


def sliced(x: Any, starts: Any, ends: Any, axes: Any, steps: Any) -> Image:
    index = [slice(None)] * 4
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        index[TO_FIRST[axis]] = slice(*map(int, bounds))
    return Image(pixels(x)[tuple(index)])


def layer_norm(x: Any, scale: Any, bias: Any, axis: int, epsilon: float) -> Any:
    assert axis == -1
    x = plain(x)
    standard = jax.nn.standardize(x.astype(jnp.float32), epsilon=epsilon)
    return standard.astype(x.dtype) * scale + bias


def pointwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*inputs: Any, **at: Any) -> Any:
        if any(isinstance(value, Image) for value in inputs):
            return Image(function(*map(pixels, inputs), **at))
        return function(*inputs, **at)

    return apply


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": pointwise(operator.add),
    "Clip": pointwise(jnp.clip),
    "Concat": concat,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "Flatten": lambda x, axis: plain(x).reshape(*plain(x).shape[:axis], -1),
    "Gelu": pointwise(lambda x, approximate=b"none": jax.nn.gelu(x, approximate == b"tanh")),
    "Gemm": lambda x, w, bias, **at: x @ (w.T if at.get("transB") else w) + bias,
    "GlobalAveragePool": lambda x: Image(pixels(x).mean((1, 2), keepdims=True)),
    "HardSigmoid": pointwise(lambda x, alpha=0.2, beta=0.5: jnp.clip(alpha * x + beta, 0, 1)),
    "HardSwish": pointwise(jax.nn.hard_swish),
    "LayerNormalization": layer_norm,
    "MatMul": lambda a, b: plain(a) @ plain(b),
    "MaxPool": max_pool,
    "Mul": pointwise(operator.mul),
    "Relu": pointwise(jax.nn.relu),
    "Reshape": lambda x, shape, **_: plain(x).reshape(shape),
    "Resize": resize,
    "Shape": lambda x: np.array(plain(x).shape),
    "Sigmoid": pointwise(jax.nn.sigmoid),
    "Slice": sliced,
    "Transpose": lambda x, perm: plain(x).transpose(perm),
}


def evaluate(model: onnx.ModelProto, frames: Any) -> Any:
    def stored(array: Any) -> Any:
        return array.astype(frames.dtype) if array.dtype.kind == "f" else array

    values: dict[str, Any] = {"": None, model.graph.input[0].name: Image(frames)}
    for tensor in model.graph.initializer:
        values[tensor.name] = stored(onnx.numpy_helper.to_array(tensor))
    for node in model.graph.node:
        inputs = {name: values[name] for name in node.input}
        if all(isinstance(value, np.ndarray) for value in inputs.values()):
            (folded,) = ReferenceEvaluator(node).run(None, inputs)
            result = stored(folded)
        else:
            at = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            result = OPERATORS[node.op_type](*(values[name] for name in node.input), **at)
        values[node.output[0]] = result
    return plain(values[model.graph.output[0].name])


def prepare(folder: Path, precision: str) -> Callable[[int], Any]:
    """Returns a function that runs the network some times, waits, and gives the output."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # Puts the whole network, convolutions included, into one CUDA graph.
    os.environ["XLA_FLAGS"] = (
        "--xla_gpu_graph_min_graph_size=1 "
        "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CONVOLUTION,CUSTOM_CALL"
    )
    if precision == "fp32":
        jax.config.update("jax_default_matmul_precision", "highest")  # No TF32.
    model = onnx.load(folder / "model.onnx")
    x = jnp.asarray(pixels(np.load(folder / "input.npy")), precision.replace("fp", "float"))
    network = jax.jit(lambda frames: evaluate(model, frames))

    def run(times: int) -> Any:
        for _ in range(times):
            y = network(x)
        return y.block_until_ready()

    run(3)
    return run
