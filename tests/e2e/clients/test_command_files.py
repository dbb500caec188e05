"""Files as other programs save them reach the server as Pillow and NumPy read them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps


@pytest.fixture
def read(command):
    def through_the_server(path):
        command("upsample", path, "--scales", 1, "-o", "read.npy")
        return np.load("read.npy")

    return through_the_server


@pytest.mark.parametrize(
    "mode, name, options",
    [
        ("RGB", "plain.jpg", {}),
        ("RGB", "été 2026.JPEG", {"progressive": True}),
        ("RGB", "444.jpg", {"subsampling": 0}),
        ("L", "grey.jpg", {}),
        ("CMYK", "inks.jpg", {}),
        ("RGB", "misnamed.jpg", {"format": "PNG"}),
        ("RGBA", "alpha.PNG", {}),
        ("P", "palette.png", {"transparency": 3}),
        ("LA", "grey-alpha.png", {}),
        ("1", "bits.png", {}),
    ],
)
def test_pictures(read, pixels, mode, name, options):
    picture = Image.fromarray(pixels).convert(mode)
    if mode in ("CMYK", "RGBA", "LA"):
        picture = Image.merge(mode, [*picture.split()[:-1], Image.fromarray(pixels[::-1, :, 0])])
    picture.save(name, **options)
    expected = Image.open(name).convert("L" if mode in ("L", "LA", "1") else "RGB")
    np.testing.assert_allclose(read(name), np.atleast_3d(expected), atol=int(mode == "CMYK"))


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_rotation(read, pixels, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(name, exif=exif)
    np.testing.assert_array_equal(read(name), ImageOps.exif_transpose(Image.open(name)))


def test_interlaced_png_of_16_bits(read, tmp_path):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    wide = np.random.default_rng(0).integers(0, 65536, (11, 13, 3)).astype(">u2")
    passes = [
        (0, 8, 0, 8),
        (0, 8, 4, 8),
        (4, 8, 0, 4),
        (0, 4, 2, 4),
        (2, 4, 0, 2),
        (0, 2, 1, 2),
        (1, 2, 0, 1),
    ]
    rows = b"".join(b"\0" + row.tobytes() for y, dy, x, dx in passes for row in wide[y::dy, x::dx])
    header = b"IHDR" + struct.pack(">IIBBBBB", 13, 11, 16, 2, 0, 0, 1)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(rows), b"IEND"])
    (tmp_path / "wide.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    np.testing.assert_array_equal(read("wide.png"), wide)


def test_16_bits_are_kept_or_refused(command):
    depth = np.arange(0, 60000, 1000, np.uint16).reshape(6, 10)
    Image.fromarray(depth).save("depth.png")
    command("filter", "depth.png", "--taps", 1, "-o", "out.png")
    np.testing.assert_array_equal(Image.open("out.png"), depth)
    assert "16 bits" in command("filter", "depth.png", "--taps", 1, "-o", "out.jpg", status=1)


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "u1", ">u2", ">f4", "f8", ">f8", "g", "i1", ">i2", "u4", "i8", "u8", "?"]
)
@pytest.mark.parametrize("order", "CF")
def test_npy(read, pixels, dtype, order):
    array = np.array(pixels // 2, dtype, order=order)
    np.save("array.npy", array)
    result = read("array.npy")
    native = array.dtype.newbyteorder("=")
    assert result.dtype == (native if native in (np.float16, np.uint8, np.uint16) else np.float32)
    np.testing.assert_array_equal(result, array)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_npy_versions(read, pixels, version):
    with open("array.npy", "wb") as file:
        np.lib.format.write_array(file, pixels, version)
    np.testing.assert_array_equal(read("array.npy"), pixels)


@pytest.mark.parametrize(
    "array, message",
    [
        (np.zeros((2, 2), complex), 'type is "c16"'),
        (np.array([[None]]), 'type is "O"'),
        (np.zeros((2, 2), [("x", "f4")]), "records"),
        (np.full((2, 2), 1e300), "1e+300 does not fit FP32"),
    ],
)
def test_arrays_that_cannot_be_sent(command, array, message):
    np.save("bad.npy", array)
    assert message in command("focus", "bad.npy", "-o", "out.npy", status=1)


def test_errors_name_the_file(command, pixels, tmp_path):
    Image.fromarray(pixels).save("whole.jpg", progressive=True)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:-300])
    (tmp_path / "empty.png").touch()
    for source, target, message in [
        ("cut.jpg", "out.png", "cut.jpg: the JPEG is cut short"),
        ("empty.png", "out.png", "empty.png: it is not a JPEG, PNG or .npy file"),
        ("absent.png", "out.png", "absent.png: No such file"),
        (".", "out.png", ".: Is a directory"),
        ("whole.jpg", "out.bmp", "out.bmp: the name must end in"),
        ("whole.jpg", "absent/out.png", "absent/out.png: No such file"),
    ]:
        assert message in command("upsample", source, "-o", target, status=1)
    assert not (tmp_path / "out.png").exists()
