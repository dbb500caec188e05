"""Top-down pose. Each of a frame's colours shows one keypoint, as a blob."""

import numpy as np
import pytest
from frame_calls import ask, assert_refused
from harness import Server, save_model

# Every other pixel, from the first: where MSRA's and DARK's cells lie.
HEAT_MAPS = """(float[N, 3, 64, 48] x) => (float[N, 3, 32, 24] y) {
  y = MaxPool<kernel_shape = [1, 1], strides = [2, 2]>(x)
}"""
# The last cell lies on the last pixel, as UDP's does.
UNBIASED_MAPS = """(float[N, 3, 64, 48] x) => (float[N, 3, 32, 24] y) {
  scales = Constant<value = float[4] {1, 1, 0.5, 0.5}>()
  y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , scales)
}"""
SIMCC = """(float[N, 3, 64, 48] x) => (float[N, 3, 128] simcc_y, float[N, 3, 96] simcc_x) {
  scales = Constant<value = float[4] {1, 1, 2, 2}>()
  fine = Resize<mode = "cubic", coordinate_transformation_mode = "asymmetric">(x, , scales)
  simcc_x = ReduceMax<axes = [2], keepdims = 0>(fine)
  simcc_y = ReduceMax<axes = [3], keepdims = 0>(fine)
}"""
# The network, the fit, the settings, and the most error in the input's pixels.
MODELS = {
    "msra": (HEAT_MAPS, "LETTERBOX_WARPED", "", 0.5),  # A quarter of a cell.
    "dark": (HEAT_MAPS, "LETTERBOX_WARPED", "decoding: DARK", 0.05),
    "udp": (UNBIASED_MAPS, "LETTERBOX_UNBIASED", "decoding: UDP", 0.05),
    "vitpose": (UNBIASED_MAPS, "LETTERBOX_UNBIASED", "decoding: VITPOSE", 0.05),
    "simcc": (SIMCC, "LETTERBOX_WARPED", "", 0.5),  # One bin.
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (graph, fit, pose, _) in MODELS.items():
        settings = f"frames {{ fit: {fit} std: 255 }} pose {{ {pose} }}"
        save_model(folder / f"{name}.onnx", graph, settings)
    with Server("--models", folder) as server:
        yield server.connect()


def blobs(width, height, points, sigma):
    y, x = np.mgrid[:height, :width]
    levels = [np.exp(-((x - px) ** 2 + (y - py) ** 2) / (2 * sigma**2)) for px, py in points]
    return np.uint8(np.round(np.dstack(levels) * 255))


@pytest.mark.parametrize("name", MODELS)
def test_keypoints_lie_where_the_frame_shows_them(models, backend, rng, name):
    # Three times the input's width, and twice its height.
    sizes, scales = np.int64([[144, 150], [80, 128]]), np.float64([3, 2])
    points = rng.uniform(0.35, 0.65, (2, 3, 2)) * sizes[:, None]
    frames = [blobs(*sizes[i], points[i], 3 * scales[i]) for i in range(2)]
    keypoints = ask(models, name, frames, backend=backend)["keypoints"]
    errors = np.abs(keypoints[..., :2] - points) / scales[:, None, None]
    assert errors.max() <= MODELS[name][3]
    np.testing.assert_allclose(keypoints[..., 2], 1, atol=0.15)


def test_peaks_in_the_corners_and_none_at_all(models, backend):
    frame = blobs(48, 64, [(0, 0), (46, 62), (-99, -99)], 3)
    for name in ("msra", "dark"):
        keypoints = ask(models, name, frame, backend=backend)["keypoints"]
        np.testing.assert_allclose(keypoints, [[0, 0, 1], [46, 62, 1], [-2, -2, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("graph", "pose", "words"),
    [
        (SIMCC, "decoding: DARK", "the network gives SimCC"),
        (HEAT_MAPS, "blur_kernel: 17", "no effect"),
        (HEAT_MAPS, "decoding: UDP blur_kernel: 12", "must be odd"),
        ("(float[N, 3, 8, 8] x) => (float[N, 192] y) { y = Flatten(x) }", "", "must be heat maps"),
    ],
    ids=["simcc", "msra", "even", "flat"],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, graph, pose, words):
    save_model(tmp_path / "m.onnx", graph, f"pose {{ {pose} }}")
    assert_refused(tmp_path / "m.onnx", words)
