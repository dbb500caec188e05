"""The operations that `Client.run` takes. An integer stands for the same value on every axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._wire import MESSAGES, Message, bytes_of, datatype_of

Operation = Message
Sizes = int | Sequence[int]

_operation = MESSAGES["convlane.v1.Operation"]


def operand(values: ArrayLike, kept: Sequence[str]) -> tuple[dict[str, Any], memoryview]:
    """A Tensor message's fields, and its data. Types other than those `kept` become FP32."""
    array = np.asarray(values)
    if datatype_of(array) not in kept:
        array = array.astype(np.float32)
    return {"dtype": f"DATA_TYPE_{datatype_of(array)}", "shape": array.shape}, bytes_of(array)


def _weights(values: ArrayLike) -> dict[str, Any]:
    fields, data = operand(values, ["FP16"])
    return {**fields, "data": bytes(data)}


def _sizes(sizes: Sizes) -> list[int]:
    return np.atleast_1d(sizes).tolist()


def _window(strides: Sizes, pads: Sizes | str) -> dict[str, Any]:
    if isinstance(pads, str):
        return {"strides": _sizes(strides), "auto_pad": f"AUTO_PAD_{pads.upper()}"}
    return {"strides": _sizes(strides), "pads": _sizes(pads)}


def conv(
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    strides: Sizes = 1,
    pads: Sizes | str = 0,
    dilations: Sizes = 1,
    groups: int = 1,
    weight_layout: str = "oihw",
    activation: str = "none",
    min: float | None = None,
    max: float | None = None,
    slope: float | None = None,
) -> Operation:
    """ONNX's Conv, then "relu", "clip", "leaky_relu", "sigmoid", "silu" or "hard_swish".

    `pads` are in ONNX's order, or "same_upper", "same_lower" or "valid". `min` and `max` bound a
    clip; `slope` is a leaky ReLU's.
    """
    fields = {
        "weights": _weights(weights),
        "bias": None if bias is None else _weights(bias),
        "dilations": _sizes(dilations),
        "groups": groups,
        "weight_layout": f"WEIGHT_LAYOUT_{weight_layout.upper()}",
        "activation": dict(kind=f"KIND_{activation.upper()}", min=min, max=max, slope=slope),
    }
    return _operation(convolve=fields | _window(strides, pads))


def filter(taps: ArrayLike, border: str = "zero") -> Operation:
    """Correlates with [rows, columns] or [channels, rows, columns] taps, keeping the size.

    The border is "zero", "replicate" or "reflect".
    """
    return _operation(filter={"taps": _weights(taps), "border": f"BORDER_{border.upper()}"})


def max_pool(kernel: Sizes, *, strides: Sizes = 1, pads: Sizes | str = ()) -> Operation:
    """The largest value in each window. By default the size is kept."""
    return _operation(max_pool={"kernel": _sizes(kernel)} | _window(strides, pads))


def min_pool(kernel: Sizes, *, strides: Sizes = 1, pads: Sizes | str = ()) -> Operation:
    """The smallest value in each window. By default the size is kept."""
    return _operation(min_pool={"kernel": _sizes(kernel)} | _window(strides, pads))


def focus() -> Operation:
    """Each 2x2 block into channels: top left, bottom left, top right, bottom right."""
    return _operation(focus={})


def upsample(scales: Sizes = 2) -> Operation:
    """Repeats each pixel."""
    return _operation(upsample_nearest={"scales": _sizes(scales)})
