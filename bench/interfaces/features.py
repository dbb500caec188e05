"""What corners.py times: inputs that nobody tuned for, and each operation in every spelling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import convlane
import cv2
import numpy as np
import onnx

SIZES = {"small": (322, 242), "large": (2018, 1134)}  # Width, height.


def picture(width: int, height: int) -> np.ndarray:
    """Detail at every scale, so that it compresses about as a photo does."""
    rng = np.random.default_rng(0)
    total = np.full((height, width, 3), 128, np.float32)
    for cell, strength in ((200, 40), (40, 20), (8, 10), (2, 4)):
        coarse = rng.normal(0, strength, (height // cell + 2, width // cell + 2, 3))
        coarse = coarse[..., :1] + coarse / 3
        total += cv2.resize(np.float32(coarse), (width, height), interpolation=cv2.INTER_CUBIC)
    return total.clip(0, 255).astype(np.uint8)


@dataclass
class Step:
    """One operation for the command, for the libraries, and by a peer."""

    words: str
    message: Any
    peer: Callable[[np.ndarray], np.ndarray]


@dataclass
class Operations:
    name: str
    steps: list[Step]
    dtype: type = np.uint8
    result_type: type = np.uint8
    prepare: Callable[[np.ndarray], np.ndarray] = field(default=lambda pixels: pixels)

    def peer(self, x: np.ndarray) -> np.ndarray:
        for step in self.steps:
            x = step.peer(x)
        return x


def pool(kind: str, size: int, stride: int = 1) -> Step:
    message = getattr(convlane, f"{kind}_pool")(size, strides=stride)
    morph, box = cv2.dilate if kind == "max" else cv2.erode, np.ones((size, size), np.uint8)
    return Step(
        f"{kind}pool --kernel {size} --strides {stride}",
        message,
        lambda x: np.ascontiguousarray(morph(x, box)[::stride, ::stride]),
    )


def upsample(scale: int) -> Step:
    return Step(
        f"upsample --scales {scale}",
        convlane.upsample(scale),
        lambda x: cv2.resize(x, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST_EXACT),
    )


def focus() -> Step:
    corners = [(0, 0), (1, 0), (0, 1), (1, 1)]
    return Step("focus", convlane.focus(), lambda x: np.dstack([x[r::2, c::2] for r, c in corners]))


def operations(scratch: Path, session: Callable[[Any], Any]) -> Iterator[Operations]:
    """`session` makes an ONNX Runtime session of a model's bytes."""
    rng = np.random.default_rng(0)

    def saved(array: np.ndarray) -> Path:
        path = scratch / f"weights{rng.integers(1 << 60)}.npy"
        np.save(path, array)
        return path

    def filtering(taps: np.ndarray, peer: Callable[[np.ndarray], np.ndarray] | None = None) -> Step:
        taps = (taps / taps.sum()).astype(np.float32)
        return Step(
            f"filter --taps {saved(taps)} --border reflect",
            convlane.filter(taps, "reflect"),
            peer or (lambda x: cv2.filter2D(x, -1, taps)),
        )

    def blur(size: int) -> Step:
        line = cv2.getGaussianKernel(size, size / 5, cv2.CV_32F)
        return filtering(line @ line.T, lambda x: cv2.sepFilter2D(x, -1, line, line))

    def conv(shape: tuple[int, ...], stride: int = 1, groups: int = 1) -> Step:
        weights = rng.normal(0, 1 / np.prod(shape[1:]), shape).astype(np.float32)
        axes, pad = len(shape) - 2, shape[-1] // 2
        sizes = ",".join(f"d{axis}" for axis in range(axes + 1))
        model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
            conv (float[1,{sizes}] x) => (float[1,{sizes.replace("d", "e")}] y) {{
              first = Transpose<perm = {[0, axes + 1, *range(1, axes + 1)]}>(x)
              sums = Conv<strides = {[stride] * axes}, pads = {[pad] * 2 * axes},
                          group = {groups}>(first, w)
              relu = Relu(sums)
              y = Transpose<perm = {[0, *range(2, axes + 2), 1]}>(relu) }}""")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        peer = session(model.SerializeToString())
        return Step(
            f"conv --weights {saved(weights)} --strides {stride} --pads {pad} --groups {groups} "
            "--activation relu",
            convlane.conv(weights, strides=stride, pads=pad, groups=groups, activation="relu"),
            lambda x: peer.run(None, {"x": np.float32(x[None])})[0][0],
        )

    def grey(pixels: np.ndarray) -> np.ndarray:
        return pixels[..., :1]

    def volume(pixels: np.ndarray) -> np.ndarray:
        rows = len(pixels) // 11
        return pixels[: 11 * rows, ::2, :1].reshape(11, rows, -1, 1)

    floats: dict[str, Any] = {"dtype": np.float32, "result_type": np.float32}
    sums: dict[str, Any] = {"result_type": np.float32}
    yield Operations("filter 3x3", [filtering(rng.random((3, 3)))])
    yield Operations("filter 7x7, FP32", [filtering(rng.random((7, 7)))], **floats)
    yield Operations("filter 25x25", [filtering(rng.random((25, 25)))])
    yield Operations("filter 55x55, grey", [filtering(rng.random((55, 55)))], prepare=grey)
    yield Operations("blur 9x9", [blur(9)])
    yield Operations("blur 51x51", [blur(51)])
    yield Operations("max pool 3", [pool("max", 3)])
    yield Operations("max pool 3, stride 2", [pool("max", 3, stride=2)])
    yield Operations("min pool 29", [pool("min", 29)])
    yield Operations("max pool 15, FP32", [pool("max", 15)], **floats)
    yield Operations("min pool 5, grey UINT16", [pool("min", 5)], np.uint16, np.uint16, grey)
    yield Operations("focus", [focus()])
    yield Operations("upsample 2", [upsample(2)])
    yield Operations("upsample 3, grey", [upsample(3)], prepare=grey)
    yield Operations("conv 3 to 10, 5x5, stride 2", [conv((10, 3, 5, 5), stride=2)], **sums)
    yield Operations("conv depthwise 3x3", [conv((3, 1, 3, 3), groups=3)], **sums)
    yield Operations("conv 1 to 1, 5x5", [conv((1, 1, 5, 5))], prepare=grey, **sums)
    yield Operations("conv 1 to 2, 3x3x3", [conv((2, 1, 3, 3, 3))], prepare=volume, **sums)
    yield Operations("chain: open, blur", [pool("min", 5), pool("max", 5), blur(5)])
    yield Operations(
        "chain: focus, conv, pool", [focus(), conv((6, 12, 3, 3)), pool("max", 5)], **sums
    )
