"""Embeddings, and the network's own outputs."""

import numpy as np
import onnxruntime
import pytest
from frame_calls import ask, assert_refused, mirror
from harness import SHARED, Server, refusal, save_model
from PIL import Image

# Each of a frame's 4x6 pixels is a token.
TOKENS = """(float[N, 3, 4, 6] x)
    => (float[N, 24, 3] last_hidden_state, float[N, 3] pooler_output) {
  shape = Constant<value_ints = [0, 3, 24]>()
  flat = Reshape(x, shape)
  last_hidden_state = Transpose<perm = [0, 2, 1]>(flat)
  pooler_output = ReduceMin<axes = [2], keepdims = 0>(flat)
}"""
POOLINGS = {
    "pooled": (TOKENS, "", lambda pixels: pixels.min(0)),
    "first": (TOKENS, 'output: "last_hidden_state"', lambda pixels: pixels[0]),
    "mean": (TOKENS, "pooling: MEAN", lambda pixels: pixels.mean(0)),
    "map": (mirror("N, 3, 4, 6"), "", lambda pixels: pixels.mean(0)),
    "map_last": (mirror("N, 4, 6, 3"), "pooling: MAX", lambda pixels: pixels.max(0)),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (graph, embed, _) in POOLINGS.items():
        save_model(folder / f"{name}.onnx", graph, f"embed {{ {embed} }}")
    save_model(folder / "own.onnx", TOKENS, "frames { std: 2 }")
    across_frames = "(float[4, 3, 4, 6] x) => (float[4, 3, 4, 6] y) { y = Softmax<axis = 0>(x) }"
    save_model(folder / "four.onnx", across_frames, "frames { std: 255 }")
    logarithm = "(float[N, 3, 4, 6] x) => (float[N, 3, 4, 6] y) { y = Log(x) }"
    save_model(folder / "log.onnx", logarithm, "embed {}")
    with Server("--models", folder) as server:
        yield server.connect()


@pytest.fixture
def frames(rng):
    return rng.integers(1, 256, (2, 4, 6, 3), np.uint8)


@pytest.mark.parametrize("name", POOLINGS)
def test_pools_and_scales_to_unit_length(models, backend, frames, name):
    vectors = np.float64([POOLINGS[name][2](frame.reshape(-1, 3)) for frame in frames])
    expected = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    both = ask(models, name, frames, backend=backend)["embedding"]
    np.testing.assert_allclose(both, expected, atol=1e-6)
    alone = ask(models, name, frames[1], backend=backend)["embedding"]
    assert alone.shape == (3,)
    np.testing.assert_allclose(alone, expected[1], atol=1e-6)


def test_zeros_stay_zeros_and_infinities_fail(models):
    black = np.zeros((4, 6, 3), np.uint8)
    assert ask(models, "map", black)["embedding"].tolist() == [0, 0, 0]
    assert "not finite" in refusal(ask, models, "log", black).details()


def test_frames_with_no_task_give_the_networks_outputs(models, backend, frames):
    outputs = ask(models, "own", frames, backend=backend)
    np.testing.assert_array_equal(outputs["last_hidden_state"], frames.reshape(2, 24, 3) / 2)
    np.testing.assert_array_equal(outputs["pooler_output"], frames.min((1, 2)) / 2)
    assert ask(models, "own", frames[0])["pooler_output"].shape == (1, 3)
    described = models.ask("ModelMetadata", name="own.frames").outputs
    assert [list(output.shape) for output in described] == [[-1, 24, 3], [-1, 3]]


def test_a_fixed_batchs_filling_is_left_out(models, frames):
    assert ask(models, "four", frames)["y"].shape == (2, 3, 4, 6)


@pytest.mark.parametrize(
    ("graph", "embed", "words"),
    [
        (TOKENS, 'output: "pooler_outputs"', "did you mean 'pooler_output'"),
        (TOKENS, 'output: "pooler_output" pooling: MAX', "nothing for pooling to do"),
        (mirror(), "pooling: FIRST", "no first token"),
    ],
    ids=["name", "pooled", "first"],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, graph, embed, words):
    save_model(tmp_path / "m.onnx", graph, f"embed {{ {embed} }}")
    assert_refused(tmp_path / "m.onnx", words)


def test_a_real_embedding_is_onnx_runtimes(tmp_path, backend):
    network = SHARED / "data/models/person_reid.onnx"
    if not network.exists():
        pytest.skip(f"{network} is missing")
    (tmp_path / "reid.onnx").symlink_to(network)
    (tmp_path / "reid.pbtxt").write_text("embed {}")
    photo = Image.open(SHARED / "data/photos/astronaut.png").convert("RGB")
    pixels = np.float32(photo.resize((128, 256), Image.Resampling.BILINEAR))[None]
    expected = onnxruntime.InferenceSession(network).run(None, {"inputs:0": pixels})[0][0]
    with Server("--models", tmp_path) as server:
        embedding = ask(server.connect(), "reid", np.asarray(photo), backend=backend)["embedding"]
    np.testing.assert_allclose(embedding, expected / np.linalg.norm(expected), atol=1e-4)
