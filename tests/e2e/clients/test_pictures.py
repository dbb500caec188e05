"""Every kind of picture gives Pillow's pixels through each client, and on each back end."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import SHARED
from known_pictures import FILES, in_mode, interlaced_png, pillow_reads, saved, scene
from picture_writers import bmp, tiff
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
        drawn = name if name.lower().endswith((".jpg", ".jpeg", ".png")) else f"{name}.png"
        assert Image.open(tmp_path / "drawn" / drawn).size == pillow_reads(file).shape[1::-1], name


@every_kind
def test_python_sends_a_pillow_image_as_the_command_reads_its_file(convlane, python, name):
    sent = python.run(Image.open(io.BytesIO(FILES[name])), convlane.upsample(1))
    np.testing.assert_array_equal(np.atleast_3d(sent), pillow_reads(FILES[name]), strict=True)


@every_kind
def test_the_server_decodes(decode, backend, name):
    largest = difference(decode(FILES[name]), FILES[name])
    print(f"largest difference: {largest} for {name} on {backend}")
    assert largest <= allowed(backend)


WIDE_WRITERS = {
    "png": interlaced_png,
    "tiff": tiff,
    "big-endian tiles": lambda wide: tiff(wide, ">", tile=(16, 16), deflate=True),
    "planes": lambda wide: tiff(wide, planar=True),
    "alpha": lambda wide: tiff(np.dstack([wide, wide[..., :1]])),
    "turned": lambda wide: tiff(np.rot90(wide), tags={274: 6}),
}


@pytest.mark.parametrize("kind", WIDE_WRITERS)
def test_16_bit_colour_which_pillow_cannot_hold(command, decode, tmp_path, rng, kind):
    wide = rng.integers(0, 65536, (21, 19, 3), np.uint16)
    file = WIDE_WRITERS[kind](wide)
    (tmp_path / "wide").write_bytes(file)
    command("upsample", "wide", "--scales", 1, "-o", "read.npy")
    np.testing.assert_array_equal(np.load("read.npy"), wide, strict=True)
    np.testing.assert_array_equal(decode(file), np.round(wide / 257))


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_packed_samples_fill_16_bits(command, tmp_path, rng, bits):
    levels = rng.integers(0, 1 << bits, (9, 13, 1), np.uint16)
    (tmp_path / "packed.tif").write_bytes(tiff(levels, bits=bits))
    command("upsample", "packed.tif", "--scales", 1, "-o", "read.npy")
    np.testing.assert_array_equal(np.load("read.npy"), levels << 16 - bits, strict=True)


@pytest.mark.parametrize("place", range(1, 6))
def test_a_deflated_tiff_is_held_to_its_checksum(command, rng, place):
    smooth = Image.fromarray(rng.integers(0, 256, (20, 30, 3), np.uint8)).resize((450, 300))
    file = bytearray(saved(smooth, "TIFF", compression="tiff_adobe_deflate", strip_size=1 << 30))
    at = len(file) * place // 7
    file[at : at + 1400] = bytes(1400)
    Path("torn.tiff").write_bytes(file)
    assert "TIFF" in command("focus", "torn.tiff", "-o", "out.npy", status=1)


def test_a_cmyk_tiff(decode):
    """libtiff rounds down, where Pillow rounds to the nearest."""
    light = 255 - np.asarray(in_mode("CMYK"), int)
    expected = light[..., :3] * light[..., 3:] // 255
    np.testing.assert_array_equal(decode(saved(in_mode("CMYK"), "TIFF")), expected)


@pytest.mark.parametrize("trailer", [b"", b"\0\0\1\2Motion\0\0\xff\x8c" + bytes(99) + b"SEFT"])
@pytest.mark.parametrize("name", ["420.jpg", "restart-rows.jpg", "été 2026.JPEG"])
def test_a_jpeg_needs_no_end_marker(decode, backend, name, trailer):
    assert difference(decode(FILES[name][:-2] + trailer), FILES[name]) <= allowed(backend)


def test_pictures_that_others_have_reported(decode, backend):
    paths = sorted(SHARED.glob("reports/pictures/*.jpg"))
    if not paths:
        pytest.skip(f"{SHARED} has no reports/pictures")
    for path in paths:
        error = decode(path.read_bytes()).astype(int) - np.load(path.with_suffix(".npy"))
        assert np.abs(error).max() <= allowed(backend), path.name


GREY = np.zeros((8, 8), np.uint8)
REFUSALS = {
    "a GIF; convert it to JPEG or PNG": saved(scene(8, 8), "GIF"),
    "a PDF; render it": b"%PDF-1.7\n",
    "a HEIC picture; convert": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
    "an AVIF picture; convert": b"\0\0\0\x1cftypavif\0\0\0\0avifmif1",
    "an MP4 video; send its frames": b"\0\0\0\x20ftypisom\0\0\2\0",
    "a Matroska or WebM video": b"\x1a\x45\xdf\xa3\x9f",
    "a Netpbm picture": saved(scene(8, 8), "PPM"),
    "an HTML page": b"\n<!DOCTYPE html><HTML>Not found",
    "a JPEG in base64": b"/9j/4AAQSkZJRg",
    "is not a JPEG, PNG, WebP, BMP or TIFF": b"BMW and other makes of car",
    "floating-point samples of 32 bits; save it as": saved(Image.new("F", (8, 8)), "TIFF"),
    "signed samples of 16 bits": tiff(np.uint16(GREY), tags={339: 2}),
    "raw file, or begins with a preview": tiff(GREY, tags={254: 1}),
    "5 samples in each grey pixel": tiff(np.dstack([GREY] * 5), tags={262: 1}),
    "tiles of 32768x32768": tiff(GREY, tile=(16, 16), tags={322: 32768, 323: 32768}),
    "20000x20000 pixels; the limit": tiff(
        GREY, deflate=True, tags={256: 20000, 257: 20000, 278: 20000}
    ),
    "30000x30000 pixels; the limit": bmp(b"\0\1", 30000, 30000, 8, 1, bytes(4)),
    "16383x16383 pixels; the limit": b"RIFF\x12\0\0\0WEBPVP8L\6\0\0\0\x2f\xfe\xbf\xff\x0f\0",
    "a run is longer than its row": bmp(b"\x09\0\0\1", 8, 8, 8, 1, bytes(4)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_names_the_kind_of_file(command, convlane, python, tmp_path, message):
    with pytest.raises(convlane.Error, match=f"INVALID_ARGUMENT.*{message}"):
        python.predict("negative", REFUSALS[message])
    (tmp_path / "photo.jpg").write_bytes(REFUSALS[message])
    assert message in command("focus", "photo.jpg", "-o", "out.npy", status=1)


@pytest.mark.parametrize(
    "name", ["420.jpg", "444.jpg", "grey.jpg", "restart-rows.jpg", "mjpeg.jpg", "été 2026.JPEG"]
)
def test_a_torn_jpeg_is_refused(convlane, decode, name):
    file = FILES[name]
    for at in range(len(file) // 4, len(file) // 2, len(file) // 20):
        for torn in (
            file[: at + 1400] + file[at:],
            file[:at] + file[at + 1400 :],
            file[:at] + bytes(1400) + file[at + 1400 :],
            file[:at] + bytes(5 * len(file)),
        ):
            with pytest.raises(convlane.Error, match=r"INVALID_ARGUMENT.*JPEG"):
                decode(torn)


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
