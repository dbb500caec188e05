"""The operations in NumPy, in double precision, on [N, spatial..., C]."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows(x, taps, strides, dilations, pads, **padding):
    """[N, out..., C, taps...]"""
    axes = len(taps)
    padded = np.pad(x, [(0, 0), *zip(pads[:axes], pads[axes:], strict=True), (0, 0)], **padding)
    spans = [(k - 1) * d + 1 for k, d in zip(taps, dilations, strict=True)]
    view = sliding_window_view(padded, spans, axis=tuple(range(1, axes + 1)))
    return view[tuple(slice(None, None, step) for step in [1, *strides, 1, *dilations])]


def convolve(x, weights, bias=0, strides=None, dilations=None, pads=None, groups=1):
    taps = weights.shape[2:]
    ones = [1] * len(taps)
    seen = windows(
        x.astype(np.float64), taps, strides or ones, dilations or ones, pads or [0] * 2 * len(taps)
    )
    pixels = seen.shape[: len(taps) + 1]
    filters = weights.astype(np.float64).reshape(groups, len(weights) // groups, -1)
    sums = np.einsum("...gi,gki->...gk", seen.reshape(*pixels, groups, -1), filters)
    return sums.reshape(*pixels, -1) + bias


def filter_image(x, taps, mode="constant"):
    rows, columns = taps.shape[-2:]
    pads = [rows // 2, columns // 2, (rows - 1) // 2, (columns - 1) // 2]
    seen = windows(x.astype(np.float64), (rows, columns), (1, 1), (1, 1), pads, mode=mode)
    return (seen * taps).sum(axis=(-2, -1))


def pool(x, kernel, reduce=np.nanmax, strides=None, pads=None):
    ones = [1] * len(kernel)
    pads = pads or [k // 2 for k in kernel] * 2
    seen = windows(
        x.astype(np.float64), kernel, strides or ones, ones, pads, constant_values=np.nan
    )
    return reduce(seen, axis=tuple(range(-len(kernel), 0)))


def focus(x):
    corners = [x[:, ::2, ::2], x[:, 1::2, ::2], x[:, ::2, 1::2], x[:, 1::2, 1::2]]
    return np.concatenate(corners, axis=-1)


def upsample(x, rows=2, columns=2):
    return x.repeat(rows, axis=1).repeat(columns, axis=2)
