"""Every kind of picture gives Pillow's pixels through each client, and on each back end."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from known_pictures import FILES, interlaced_png, pillow_reads, saved, scene
from PIL import Image

every_kind = pytest.mark.parametrize("name", FILES)


@pytest.fixture(scope="module")
def python(convlane, address):
    with convlane.Client(address) as client:
        yield client


@pytest.fixture
def decode(python, backend):
    """What a model is given for a file."""
    return lambda file: 255 - python.predict("negative", file, backend=backend).pixels


def difference(decoded, file):
    expected = pillow_reads(file)
    if expected.dtype == np.uint16:
        expected = np.round(expected / 257)
    assert decoded.shape == (*expected.shape[:2], 3)
    return np.abs(decoded.astype(int) - expected).max()


def allowed(backend):
    return 0 if backend == "cpu" else 1  # A GPU's decoder rounds in its own way.


@every_kind
def test_the_command_reads(command, tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    command("upsample", name, "--scales", 1, "-o", "read.npy")
    np.testing.assert_array_equal(np.load("read.npy"), pillow_reads(FILES[name]), strict=True)


def test_the_command_sends_a_folder_of_every_kind(command, tmp_path):
    (tmp_path / "my photos").mkdir()
    for name, file in FILES.items():
        (tmp_path / "my photos" / name).write_bytes(file)
    command("infer", "regions", "my photos", "-o", "drawn")
    for name, file in FILES.items():
        assert Image.open(tmp_path / "drawn" / name).size == pillow_reads(file).shape[1::-1], name


@every_kind
def test_python_sends_a_pillow_image_as_the_command_reads_its_file(convlane, python, name):
    sent = python.run(Image.open(io.BytesIO(FILES[name])), convlane.upsample(1))
    np.testing.assert_array_equal(np.atleast_3d(sent), pillow_reads(FILES[name]), strict=True)


@every_kind
def test_the_server_decodes(decode, backend, name):
    largest = difference(decode(FILES[name]), FILES[name])
    print(f"largest difference: {largest} for {name} on {backend}")
    assert largest <= allowed(backend)


def test_16_bit_colour_which_pillow_cannot_hold(command, decode, tmp_path, rng):
    wide = rng.integers(0, 65536, (11, 13, 3), np.uint16)
    (tmp_path / "wide.png").write_bytes(interlaced_png(wide))
    command("upsample", "wide.png", "--scales", 1, "-o", "read.npy")
    np.testing.assert_array_equal(np.load("read.npy"), wide)
    np.testing.assert_array_equal(decode(interlaced_png(wide)), np.round(wide / 257))


@pytest.mark.parametrize("name", [name for name in FILES if len(FILES[name]) > 4000])
def test_a_truncated_picture_is_an_error(convlane, decode, name):
    file = FILES[name]
    cut = file[: len(file) * 9 // 10 if name == "profile.jpg" else len(file) // 3]
    with pytest.raises(convlane.Error, match=r"INVALID_ARGUMENT.*cut short"):
        decode(cut)
    if file.startswith(b"\xff\xd8"):  # As from a camera that lost the frame's last packets.
        with pytest.raises(convlane.Error, match=r"INVALID_ARGUMENT.*JPEG"):
            decode(cut + b"\xff\xd9")


def test_cameras_at_once_each_get_their_own_picture(convlane, decode, backend):
    def camera(seed):
        picture = scene(640, 360, seed)
        file = saved(picture, subsampling=seed % 3, restart_marker_rows=seed % 2)
        for _ in range(4):
            assert difference(decode(file), file) <= allowed(backend)
            with pytest.raises(convlane.Error, match="INVALID_ARGUMENT"):
                decode(file[: len(file) // 2] + b"\xff\xd9")

    with ThreadPoolExecutor(12) as cameras:
        list(cameras.map(camera, range(12)))
