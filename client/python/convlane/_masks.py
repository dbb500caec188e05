"""COCO's compressed run-length coding of masks."""

from typing import TypedDict

import numpy as np


class Rle(TypedDict):
    """A mask as pycocotools takes it."""

    size: list[int]  # height, width
    counts: bytes


def _runs(counts: bytes) -> np.ndarray:
    """Each character holds five bits of a signed number, lowest first, and a bit for "more"."""
    codes = np.frombuffer(counts, np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes & 32 == 0)
    digits = np.diff(ends, prepend=-1)
    starts = ends + 1 - digits
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, digits))
    runs = np.add.reduceat((codes & 31) << shifts, starts)
    runs -= (codes[ends] & 16) << (5 * digits - 4)
    # From the fourth on, a run is written as its difference from the last one of its kind.
    for first in (1, 2):
        runs[first::2] = runs[first::2].cumsum()
    return np.asarray(runs)


def decode(rle: Rle) -> np.ndarray:
    """As bool [height, width]. The runs go down each column in turn, and begin with clear ones."""
    height, width = rle["size"]
    runs = _runs(rle["counts"])
    if runs.sum() != height * width:
        raise ValueError(f"a mask's counts do not add up to its size, {width}x{height}")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T


def decode_all(rles: list[Rle]) -> np.ndarray:
    """As bool [n, height, width], or as an array of n arrays if their sizes differ."""
    sizes = {tuple(rle["size"]) for rle in rles} or {(0, 0)}
    masks = (
        np.empty((len(rles), *min(sizes)), bool) if len(sizes) == 1 else np.empty(len(rles), object)
    )
    for i, rle in enumerate(rles):
        masks[i] = decode(rle)
    return masks
