"""What a network is shown of a frame, beside what Pillow makes of it."""

import math

import numpy as np
import pytest
from harness import PATIENCE_SECONDS, Server, infer_request, outputs_of, save_model
from PIL import Image

FILTERS = {"BILINEAR": Image.Resampling.BILINEAR, "BICUBIC": Image.Resampling.BICUBIC}
# Width and height: enlarged, kept, shrunk a little and a lot, and lopsided either way.
SIZES = [(1, 1), (13, 7), (96, 64), (97, 63), (640, 427), (1920, 1080), (9000, 5), (20, 5000)]
# Either side of where Pillow turns to filtering the columns first.
SIZES += [(196, 264), (196, 265)]


def save_mirror(path, frames, width=96, height=64, channels=3):
    """A model that answers with its own input."""
    port = f"float[N, {channels}, {height}, {width}]"
    graph = f"({port} x) => ({port} y) {{ y = Relu(x) }}"
    save_model(path.with_suffix(".onnx"), graph, f"frames {{ {frames} }} image {{}}")


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in FILTERS:
        save_mirror(folder / name, f"interpolation: {name}")
        save_mirror(folder / f"{name}_luma", f"interpolation: {name}", channels=1)
    save_mirror(folder / "default", "")
    save_mirror(folder / "torchvision", "fit: CENTRE_CROP crop_fraction: 0.875", 224, 224)
    timm = "interpolation: BICUBIC crop_fraction: 0.95"
    save_mirror(folder / "timm", f"{timm} fit: CENTRE_CROP", 224, 224)
    save_mirror(folder / "timm_oblong", f"{timm} fit: CENTRE_CROP")
    save_mirror(folder / "timm_squash", f"{timm} fit: STRETCH_AND_CROP")
    with Server("--models", folder) as server:
        client = server.connect()

        def show(model, frame, **parameters):
            message = infer_request(model, frame=np.ascontiguousarray(frame).view(np.uint8))
            if frame.dtype == np.uint16:
                message.inputs[0].datatype = "UINT16"
                message.inputs[0].shape[:] = frame.shape
            for key, value in parameters.items():
                message.parameters[key].string_param = value
            return outputs_of(client.call_model(message, PATIENCE_SECONDS))["image"]

        yield show


def blocks(rng, width, height):
    """Noise beside saturated blocks, at whose edges a cubic overshoots and must be clipped."""
    side = max(min(width, height) // 20, 1)
    coarse = rng.integers(0, 2, (height // side + 1, width // side + 1, 3), np.uint8) * 255
    frame = coarse.repeat(side, 0).repeat(side, 1)[:height, :width].copy()
    frame[:, : width // 2] = rng.integers(0, 256, (height, width // 2, 3), np.uint8)
    return frame


def assert_same(pixels, picture):
    expected = np.atleast_3d(np.asarray(picture, np.float64))
    assert pixels.shape[:2] == expected.shape[:2]
    assert np.abs(pixels - expected).max() <= 1


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_every_format_at_any_ratio(shown, backend, rng, name, size):
    def resized(picture):
        return picture.resize((96, 64), FILTERS[name])

    rgb = blocks(rng, *size)
    picture = Image.fromarray(rgb)
    grey = picture.convert("L")
    # Pillow's levels are met exactly, so that a network's answer is too.
    np.testing.assert_array_equal(shown(name, rgb, backend=backend), resized(picture))
    bgr = shown(name, rgb[..., ::-1], backend=backend, format="bgr")
    assert_same(bgr[..., ::-1], resized(picture))
    assert_same(shown(name, np.asarray(grey), backend=backend), resized(grey))
    assert_same(shown(f"{name}_luma", rgb, backend=backend), resized(grey))
    deep = rgb[..., 0].astype(np.uint16) << 8 | rgb[..., 1]
    assert_same(
        shown(name, deep, backend=backend), np.asarray(resized(Image.fromarray(deep))) / 257
    )


@pytest.mark.parametrize("name", FILTERS)
def test_nv12_is_resized_as_its_rgb_is(shown, backend, rng, name):
    nv12 = rng.integers(0, 256, (1620, 1920), np.uint8)
    u, v = (nv12[1080:, i::2].repeat(2, 0).repeat(2, 1) - 128.0 for i in (0, 1))
    rgb = nv12[:1080, :, None] + np.dstack([1.5748 * v, -0.18732 * u - 0.46812 * v, 1.8556 * u])
    picture = Image.fromarray(rgb.round().clip(0, 255).astype(np.uint8))
    pixels = shown(name, nv12, backend=backend, format="nv12", matrix="bt709", range="full")
    assert_same(pixels, picture.resize((96, 64), FILTERS[name]))


def test_the_default_antialiases(shown, rng):
    rgb = blocks(rng, 1280, 720)
    assert_same(shown("default", rgb), Image.fromarray(rgb).resize((96, 64), FILTERS["BILINEAR"]))


@pytest.mark.parametrize(
    "size", [(1920, 1080), (341, 256), (256, 387), (333, 500), (90, 101)], ids=str
)
def test_crops_round_as_torchvision_and_timm_do(shown, backend, rng, size):
    rgb = blocks(rng, *size)

    def check(model, name, resized, kept):
        left, top = (round((whole - part) / 2) for whole, part in zip(resized, kept, strict=True))
        picture = Image.fromarray(rgb).resize(resized, FILTERS[name])
        crop = picture.crop((left, top, left + kept[0], top + kept[1]))
        assert_same(shown(model, rgb, backend=backend), crop)

    check("torchvision", "BILINEAR", [int(256 * side / min(size)) for side in size], (224, 224))
    check("timm", "BICUBIC", [int(235 * side / min(size)) for side in size], (224, 224))
    whole = [math.floor(side / 0.95) for side in (96, 64)]
    check("timm_squash", "BICUBIC", whole, (96, 64))
    ratio = min(size[0] / whole[0], size[1] / whole[1])
    check("timm_oblong", "BICUBIC", [round(side / ratio) for side in size], (96, 64))
