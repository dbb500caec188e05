"""A detector that finds whatever its frame spells out."""

from pathlib import Path

import numpy as np
from harness import save_model

WIDTH, HEIGHT, ROWS = 640, 480, 16
STEP = [1 / 64] * 4 + [1 / 65535, 1]  # Of x1, y1, x2, y2, the score and the class.


def save_scripted(path: Path, settings: str = "") -> None:
    graph = f"""(float[1, 3, {HEIGHT}, {WIDTH}] x) => (float[1, {ROWS}, 6] y) {{
        starts = Constant<value_ints = [0, 0, 0, 0]>()
        ends = Constant<value_ints = [1, 3, {ROWS}, 6]>()
        axes = Constant<value_ints = [1]>()
        corner = Slice(x, starts, ends)
        digits = Mul(corner, places)
        numbers = ReduceSum<keepdims = 0>(digits, axes)
        rounded = Round(numbers)
        y = Mul(rounded, step) }}"""
    places = np.reshape([256, 1, 0], (3, 1, 1))
    settings = f"frames {{ std: 1 }} detect {{ head: END_TO_END }} {settings}"
    save_model(path, graph, settings, places=places, step=STEP)


def frame_with(objects: np.ndarray | list[list[float]]) -> np.ndarray:
    """Each object is x1, y1, x2, y2, a score and a class. The best comes first."""
    numbers = np.rint(np.reshape(objects, (-1, 6)) / STEP).clip(0, 65535).astype(int)
    frame = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    frame[: len(numbers), :6, 0], frame[: len(numbers), :6, 1] = np.divmod(numbers, 256)
    return frame
