"""Shapes, orders and folders, as Triton's ONNX Runtime back end has them."""

import numpy as np
import pytest
import tritonclient.grpc as triton
from harness import Server, save_model
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

SCALED = """(float[1,3] x, float gain) => (float[1,3] y, float peak) {
    y = Mul (x, gain) peak = ReduceMax <keepdims=0> (y) }"""
SCORED = "(float[N,3] x) => (float[N] score) { score = ReduceMax <axes=[1], keepdims=0> (x) }"
GAINED = "(float[1,3] x, float[1] gain) => (float[1,3] y) { y = Mul (x, gain) }"
PAIR = "(float[2] a, float[2] b) => (float[2] p, float[2] q) { p = Neg (a) q = Neg (b) }"
MODELS = {
    "scalars": (
        SCALED,
        'input { name: "gain" dims: [1] } output [{ name: "peak" dims: [1] }, { name: "y" }]',
    ),
    "bare_scalars": (SCALED, ""),
    "scores": (SCORED, ""),
    "listed_scores": (SCORED, 'max_batch_size: 4 output { name: "score" dims: [1] }'),
    "reshaped_scores": (
        SCORED,
        'max_batch_size: 4 output { name: "score" dims: [1] reshape { shape: [] } }',
    ),
    "unbatched_scores": (SCORED, "max_batch_size: 0"),
    "optional": (GAINED, 'input [{ name: "x" }, { name: "gain" dims: [1] optional: true }]'),
    "unlisted": (GAINED, ""),
    "ordered": (PAIR, 'input [{name: "b"}, {name: "a"}] output [{name: "q"}, {name: "p"}]'),
    "counts": ("(int64[3] x) => (int64[3] y) { y = Identity (x) }", ""),
}
X = np.float32([[1, 2, 3]])


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (graph, config) in MODELS.items():
        constants = {"gain": [2]} if graph == GAINED else {}
        save_model(folder / name / "1/model.onnx", graph, **constants)
        (folder / name / "config.pbtxt").write_text(config)
    with (
        Server("--models", folder) as server,
        triton.InferenceServerClient(server.address) as connected,
    ):
        yield connected


def infer(client, model, outputs=None, **arrays):
    inputs = [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]
    return client.infer(model, inputs, outputs=outputs)


@pytest.mark.parametrize("model", ["scalars", "bare_scalars"])
def test_a_scalar_has_dims_of_one(client, model):
    config = client.get_model_config(model).config
    dims = {port.name: port.dims for port in [*config.input, *config.output]}
    assert dims["gain"] == dims["peak"] == [1]
    for gain in (np.float32([2]), np.array(2, np.float32)):
        assert infer(client, model, x=X, gain=gain).as_numpy("peak").tolist() == [6]


@pytest.mark.parametrize("model", ["scores", "listed_scores", "reshaped_scores"])
def test_one_value_for_each_item_has_an_axis(client, model):
    assert client.get_model_config(model).config.output[0].dims == [1]
    assert client.get_model_metadata(model).outputs[0].shape == [-1, 1]
    assert infer(client, model, x=np.vstack([X, -X])).as_numpy("score").tolist() == [[3], [-1]]


def test_without_batching_it_has_none(client):
    assert infer(client, "unbatched_scores", x=X).as_numpy("score").tolist() == [3]


def test_an_initializer_that_the_config_lists_is_optional(client):
    assert client.get_model_config("optional").config.input[1].optional
    assert infer(client, "optional", x=X).as_numpy("y").tolist() == [[2, 4, 6]]
    gain = np.float32([10])
    assert infer(client, "optional", x=X, gain=gain).as_numpy("y").tolist() == [[10, 20, 30]]
    with pytest.raises(InferenceServerException, match="no input 'gain'"):
        infer(client, "unlisted", x=X, gain=gain)


def test_tensors_are_in_the_config_s_order(client):
    described = client.get_model_metadata("ordered")
    assert [port.name for port in [*described.inputs, *described.outputs]] == list("baqp")
    result = infer(client, "ordered", a=X[0, :2], b=X[0, 1:])
    assert [output.name for output in result.get_response().outputs] == ["q", "p"]
    assert result.as_numpy("q").tolist() == [-2, -3]


def test_classification_keeps_an_integer_s_digits(client):
    best = [triton.InferRequestedOutput("y", class_count=1)]
    result = infer(client, "counts", best, x=np.int64([2**24, 2**24 + 1, 0]))
    assert result.as_numpy("y").tolist() == [b"16777217:1"]
