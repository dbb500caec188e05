"""Writes the kinds of TIFF and BMP that cameras and editors save, and Pillow does not."""

import struct
import zlib

import numpy as np

SHORT, LONG = 3, 4


def packed(samples, bits, order):
    """Rows of samples, each filled up to whole bytes."""
    if bits % 8 == 0:
        return samples.astype(f"{order}u{bits // 8}").tobytes()
    each_bit = samples.reshape(len(samples), -1, 1) >> np.arange(bits)[::-1] & 1
    return np.packbits(each_bit.reshape(len(samples), -1), axis=1).tobytes()


def tiff(pixels, order="<", bits=None, tile=None, planar=False, deflate=False, tags=None):
    """With its tags first. `tags` adds to them, or replaces them."""
    pixels = np.atleast_3d(pixels)
    height, width, samples = pixels.shape
    bits = bits or 8 * pixels.itemsize
    across, down = tile or (width, 7)
    if tile:
        pixels = np.pad(pixels, [(0, -height % down), (0, -width % across), (0, 0)])
    blocks = [
        packed(plane[y : y + down, x : x + across], bits, order)
        for plane in (np.split(pixels, samples, axis=2) if planar else [pixels])
        for y in range(0, height, down)
        for x in range(0, width, across)
    ]
    blocks = [zlib.compress(block) for block in blocks] if deflate else blocks
    sizes = [len(block) for block in blocks]
    offsets_tag, sizes_tag = (324, 325) if tile else (273, 279)
    values = {
        256: width,
        257: height,
        258: [bits] * samples,
        259: 8 if deflate else 1,
        262: 1 if samples < 3 else 2,
        277: samples,
        284: 2 if planar else 1,
        sizes_tag: sizes,
        **({322: across, 323: down} if tile else {278: down}),
        **({338: 2} if samples in (2, 4) else {}),
    }

    def start(data_offset):
        offsets = {offsets_tag: np.cumsum([data_offset, *sizes[:-1]])}
        entries = sorted((values | offsets | (tags or {})).items())
        directory, arrays = struct.pack(f"{order}H", len(entries)), b""
        for tag, value in entries:
            kind = LONG if tag in (254, 256, 257, 273, 278, 279, 322, 323, 324, 325) else SHORT
            data = np.array(value, f"{order}u{4 if kind == LONG else 2}").tobytes()
            if len(data) > 4:
                at = 14 + 12 * len(entries) + len(arrays)
                data, arrays = struct.pack(f"{order}I", at), arrays + data
            directory += struct.pack(f"{order}HHI4s", tag, kind, np.size(value), data)
        magic = b"II" if order == "<" else b"MM"
        return magic + struct.pack(f"{order}HI", 42, 8) + directory + bytes(4) + arrays

    return start(len(start(0))) + b"".join(blocks)


def bmp(data, width, height, bits, compression=0, table=b"", header_bytes=40):
    """`table` is the palette, or the masks."""
    if header_bytes == 12:
        header = struct.pack("<IHHHH", 12, width, height, 1, bits)
    else:
        header = struct.pack("<IiiHHI20x", header_bytes, width, height, 1, bits, compression)
    header = (header + table).ljust(header_bytes, b"\0")
    offset = 14 + len(header)
    return b"BM" + struct.pack("<I4xI", offset + len(data), offset) + header + data


def bmp_rows(pixels):
    """From the bottom up, each filled up to whole words."""
    rows = [row.tobytes() for row in pixels[::-1]]
    return b"".join(row + bytes(-len(row) % 4) for row in rows)


def bmp_runs(indices, bits):
    """Each row's first six pixels as they are, and the others in runs."""
    data = b""
    for row in indices[::-1]:
        plain = packed(row[None, :6], bits, "<")
        data += b"\0\6" + plain + bytes(len(plain) % 2)
        for run in np.split(row[6:], np.flatnonzero(np.diff(row[6:])) + 1):
            data += bytes([len(run), run[0] * 17 if bits == 4 else run[0]])
        data += b"\0\0"
    return data + b"\0\1"
