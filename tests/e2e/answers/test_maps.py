"""Dense values, and maps at the frame's size beside what ONNX Runtime's Resize makes of them."""

import grpc
import numpy as np
import onnx
import onnxruntime
import pytest
from frame_calls import ask, mirror
from harness import Server, refusal, save_model

SCORES = "(float[N, 3, 32, 48] x) => (float[N, C, 8, 12] y) { y = Conv<strides = [4, 4]>(x, w) }"
PICKED = """(float[N, 3, 32, 48] x) => (int64[N, 8, 12] y) {
  scores = Conv<strides = [4, 4]>(x, w)
  y = ArgMax<axis = 1, keepdims = 0>(scores)
}"""
LEVELS = "mean: 127.5 std: 64"
SIZES = [(32, 48), (101, 77), (5, 7), (1, 1)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    weights = np.random.default_rng(2).normal(size=(300, 3, 4, 4))

    def save(name, channels, task, frames="", graph=SCORES):
        settings = f"frames {{ {LEVELS} {frames} }} {task}"
        save_model(folder / f"{name}.onnx", graph, settings, w=weights[:channels])

    for channels in (1, 7, 300):
        save(f"dense{channels}", channels, "dense {}")
        save(f"segment{channels}", channels, "segment {}")
    save("cubic", 7, "dense { bicubic: true }")
    save("corners", 7, "dense { align_corners: true }")
    save("floor", 7, "segment { rounds_down: true }", graph=PICKED)
    save("picked", 7, "segment {}", graph=PICKED)
    save("letterbox", 7, "dense {}", "fit: LETTERBOX_CENTRED")
    save("crop", 7, "segment {}", "fit: CENTRE_CROP")
    save_model(folder / "mirror.onnx", mirror(), "frames { size_multiple: 8 } dense {}")
    with Server("--models", folder) as server:
        yield server.connect()


def resized(values, size, mode, positions="half_pixel", rounding="round_prefer_ceil"):
    """Of [H, W, C]."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[N, C, H, W] x, int64[4] sizes) => (float[N, C, Y, X] y) {{
          y = Resize<mode = "{mode}", nearest_mode = "{rounding}",
                     coordinate_transformation_mode = "{positions}">(x, , , sizes)
        }}""")
    x = np.float32(values).transpose(2, 0, 1)[None]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (y,) = session.run(None, {"x": x, "sizes": np.int64([*x.shape[:2], *size])})
    return y[0].transpose(1, 2, 0)


def noise(rng, *shape):
    return rng.integers(0, 256, (*shape, 3), np.uint8)


def test_values_come_without_the_padding(models, backend, rng):
    frames = noise(rng, 2, 13, 21)
    outputs = ask(models, "mirror", frames, backend=backend)
    np.testing.assert_array_equal(outputs["values"], frames)
    assert outputs["region"].tolist() == [[0, 0, 21, 13]] * 2


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize(("model", "mode"), [("dense7", "linear"), ("cubic", "cubic")])
def test_values_at_the_frames_size(models, backend, rng, model, mode, size):
    frames = noise(rng, 2, *size)
    coarse = ask(models, model, frames, backend=backend)["values"]
    fine = ask(models, model, frames, backend=backend, frame_size=True)
    np.testing.assert_allclose(fine["values"], [resized(x, size, mode) for x in coarse], atol=1e-4)
    assert fine["region"].tolist() == [[0, 0, size[1], size[0]]] * 2


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("channels", [1, 7, 300])
def test_scores_are_resized_before_the_best_is_picked(models, backend, rng, channels, size):
    frames = noise(rng, 2, *size)
    coarse = ask(models, f"dense{channels}", frames, backend=backend)["values"]
    scores = np.stack([resized(x, size, "linear") for x in coarse])
    if channels == 1:
        scores = np.concatenate([np.zeros_like(scores), scores], -1)
    classes = ask(models, f"segment{channels}", frames, backend=backend, frame_size=True)[
        "class_map"
    ]
    assert classes.dtype == (np.uint8 if channels <= 256 else np.int32)
    # Rounding may decide a near tie either way.
    chosen = np.take_along_axis(scores, classes[..., None], -1)[..., 0]
    np.testing.assert_allclose(chosen, scores.max(-1), atol=1e-4)


def test_classes_that_the_network_picked_come_from_the_nearest_cell(models, backend, rng):
    frame = noise(rng, 101, 77)
    coarse = ask(models, "picked", frame, backend=backend)["class_map"]
    fine = ask(models, "picked", frame, backend=backend, frame_size=True)["class_map"]
    np.testing.assert_array_equal(fine, resized(coarse[..., None], (101, 77), "nearest")[..., 0])


def test_maps_can_be_resized_as_ultralytics_does(models, rng):
    frame = noise(rng, 101, 77)
    coarse, fine = (ask(models, "corners", frame, frame_size=s)["values"] for s in (False, True))
    np.testing.assert_allclose(
        fine, resized(coarse, (101, 77), "linear", "align_corners"), atol=1e-4
    )
    coarse, fine = (ask(models, "floor", frame, frame_size=s)["class_map"] for s in (False, True))
    expected = resized(coarse[..., None], (101, 77), "nearest", "asymmetric", "floor")
    np.testing.assert_array_equal(fine, expected[..., 0])


def test_a_letterboxs_padding_is_not_resized(models, rng):
    frame = noise(rng, 32, 96)
    coarse = ask(models, "letterbox", frame)["values"]
    assert coarse.shape == (4, 12, 7)
    fine = ask(models, "letterbox", frame, frame_size=True)["values"]
    np.testing.assert_allclose(fine, resized(coarse, (32, 96), "linear"), atol=1e-4)


def test_a_crop_gives_the_pixels_that_it_covers(models, rng):
    outputs = ask(models, "crop", noise(rng, 64, 200), frame_size=True)
    assert outputs["region"].tolist() == [52, 0, 148, 64]
    assert outputs["class_map"].shape == (64, 96)


def test_a_huge_answer_is_refused(models):
    error = refusal(ask, models, "dense300", np.zeros((600, 600), np.uint8), frame_size=True)
    assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "256 MiB" in error.details()
