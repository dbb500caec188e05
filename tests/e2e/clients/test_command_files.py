"""Arrays reach the server as NumPy reads them, and files that cannot are refused by name."""

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def read(command):
    def through_the_server(path):
        command("upsample", path, "--scales", 1, "-o", "read.npy")
        return np.load("read.npy")

    return through_the_server


def test_16_bits_are_kept_or_refused(command):
    depth = np.arange(0, 60000, 1000, np.uint16).reshape(6, 10)
    Image.fromarray(depth).save("depth.png")
    command("filter", "depth.png", "--taps", 1, "-o", "out.png")
    np.testing.assert_array_equal(Image.open("out.png"), depth)
    assert "16 bits" in command("filter", "depth.png", "--taps", 1, "-o", "out.jpg", status=1)


FLOATS = ["f2", ">f2", "f4", ">f4", "f8", ">f8", "g"]
INTEGERS = ["u1", ">u2", "u4", "u8", ">u8", "i1", ">i2", "i4", ">i4", "i8", ">i8", "?"]


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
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
        (np.full((2, 2), 2**63 + 1, np.uint64), "read as INT64, and the value 9223372036854775809"),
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
        ("empty.png", "out.png", "empty.png: it is not a JPEG, PNG, WebP, BMP or TIFF"),
        ("absent.png", "out.png", "absent.png: No such file"),
        (".", "out.png", ".: Is a directory"),
        ("whole.jpg", "out.bmp", "out.bmp: the name must end in"),
        ("whole.jpg", "absent/out.png", "absent/out.png: No such file"),
    ]:
        assert message in command("upsample", source, "-o", target, status=1)
    assert not (tmp_path / "out.png").exists()
