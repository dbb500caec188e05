"""Small networks for pipelines, whose answers follow from the picture."""

import numpy as np
import pytest
from harness import SHARED, save_model

SIDE = 64
SPOTS = 'labels: ["red", "green", "blue"] frames { interpolation: OPENCV_LINEAR } '
SPOTS += "detect { head: END_TO_END }"


def save_spots(path, more=""):
    """Finds the box around each colour's bright pixels. The brighter, the higher its score."""
    graph = f"""(float[1, 3, {SIDE}, {SIDE}] x) => (float[1, 3, 6] y) {{
        columns = ReduceMax <axes = [2], keepdims = 0> (x)
        rows = ReduceMax <axes = [3], keepdims = 0> (x)
        across = Greater(columns, half)
        down = Greater(rows, half)
        lefts = Where(across, starts, side)
        tops = Where(down, starts, side)
        rights = Where(across, ends, zero)
        bottoms = Where(down, ends, zero)
        x1 = ReduceMin <axes = [2]> (lefts)
        y1 = ReduceMin <axes = [2]> (tops)
        x2 = ReduceMax <axes = [2]> (rights)
        y2 = ReduceMax <axes = [2]> (bottoms)
        brightest = ReduceMax <axes = [2]> (rows)
        excess = Sub(brightest, half)
        share = Div(excess, half)
        score = Relu(share)
        y = Concat <axis = 2> (x1, y1, x2, y2, score, classes)
    }}"""
    places = {"starts": np.arange(SIDE), "ends": np.arange(SIDE) + 1, "side": SIDE, "zero": 0}
    save_model(path, graph, f"{SPOTS} {more}", half=128, classes=[[[0], [1], [2]]], **places)


def save_mirror(path, settings="frames {} image {}", width=24, height=16, batch="N"):
    """Answers with its own input."""
    port = f"float[{batch}, 3, {height}, {width}]"
    save_model(path, f"({port} x) => ({port} y) {{ y = Relu(x) }}", settings)


def save_means(path, settings="embed {}", gain=1):
    graph = """(float[N, 3, 8, 8] x) => (float[N, 3] y) {
        means = ReduceMean <axes = [2, 3], keepdims = 0> (x)
        y = Mul(means, gain)
    }"""
    save_model(path, graph, settings, gain=gain)


def save_doubler(path, settings="frames {} image {}"):
    """Enlarges 32x32 pixels to 64x64."""
    graph = """(float[N, 3, 32, 32] x) => (float[N, 3, 64, 64] y) {
        y = Resize <mode = "nearest"> (x, , scales)
    }"""
    save_model(path, graph, settings, scales=[1, 1, 2, 2])


def spotted(rng, width, height, **boxes):
    """Dim noise, with a bright box of each colour that is named."""
    frame = rng.integers(0, 100, (height, width, 3), np.uint8)
    for colour, (x1, y1, x2, y2) in boxes.items():
        channel = ["red", "green", "blue"].index(colour)
        frame[y1:y2, x1:x2, channel] = 250 - 10 * channel
    return frame


def link_shared(folder, name, model, settings):
    source = SHARED / "data/models" / model
    if not source.exists():
        pytest.skip(f"{source} is absent")
    (folder / f"{name}.onnx").symlink_to(source)
    (folder / f"{name}.pbtxt").write_text(settings)
