"""A class map says where it lies, names its classes, and keeps every class number."""

import json

import numpy as np
import pytest
from harness import Server, save_model
from PIL import Image

COLOURS = "(float[N, 3, 32, 32] x) => (float[N, 3, 32, 32] y) { y = Relu(x) }"
COARSE = """(float[N, 3, 32, 32] x) => (float[N, 3, 4, 4] y) {
    y = MaxPool<kernel_shape=[8, 8], strides=[8, 8]>(x) }"""
MASK = "(float[N, 1, 8, 8] x) => (float[N, 1, 8, 8] y) { y = Relu(x) }"
LOGITS = "(float[N, 3, 8, 8] x) => (float[N, 300, 8, 8] y) { y = Conv(x, w) }"
PICKED = """(float[N, 3, 8, 8] x) => (int64[N, 8, 8] y) {
    logits = Conv(x, w)  y = ArgMax<axis=1, keepdims=0>(logits) }"""
# Its classes are the frame's levels past 254, times 1,000: none on the test picture.
COMPUTED = """(float[N, 1, 8, 8] x) => (int64[N, 1, 8, 8] y) {
    over = Sub(x, most)  kept = Relu(over)  scaled = Mul(kept, scale)  y = Cast<to=7>(scaled) }"""
LOOKED_UP = """(float[N, 3, 8, 8] x) => (int64[N, 8, 8] y) {
    best = ArgMax<axis=1, keepdims=0>(x)  by = Constant<value_int=100>()  y = Mul(best, by) }"""
MANY = [f"thing {index}" for index in range(300)]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("segmenters")
    weights = np.zeros((300, 3, 1, 1))
    weights[[280, 7, 299], [0, 1, 2]] = 1
    cropped = 'labels: ["red", "green", "blue"] frames { fit: CENTRE_CROP crop_fraction: 0.5 }'
    for name, graph, settings, constants in [
        ("cropped", COLOURS, cropped, {}),
        ("boxed", COARSE, "frames { fit: LETTERBOX_CENTRED }", {}),
        ("miscounted", COLOURS, 'labels: ["green", "blue"]', {}),
        ("mask", MASK, 'labels: "text" frames { std: 255 }', {}),
        ("logits", LOGITS, f"labels: {MANY}", {"w": weights}),
        ("picked", PICKED, "", {"w": weights}),
        ("few", PICKED, "", {"w": weights[:256]}),
        ("computed", COMPUTED, "", {"most": 254, "scale": 1000}),
        ("looked_up", LOOKED_UP, "", {}),
    ]:
        save_model(folder / f"{name}.onnx", graph, settings + " segment {}", **constants)
    with Server("--models", folder) as server:
        yield server.address


@pytest.fixture
def predict(convlane, address, backend):
    with convlane.Client(address) as client:
        yield lambda model, frame: client.predict(model, frame, backend=backend)


def tinted(command, model, frame):
    Image.fromarray(frame).save("in.png")
    command("infer", model, "in.png", "-o", "out.png")
    return (np.array(Image.open("out.png")) != frame).any(axis=2)


def test_a_centre_crop_is_drawn_where_the_network_looked(command, predict):
    frame = np.full((128, 256, 3), (0, 200, 0), np.uint8)
    assert predict("cropped", frame).region == (96, 32, 160, 96)
    expected = np.zeros((128, 256), bool)
    expected[32:96, 96:160] = True
    np.testing.assert_array_equal(tinted(command, "cropped", frame), expected)


def test_coarse_cells_that_reach_into_a_letterboxs_padding(command, predict):
    """The frame lies in rows 6 to 26 of 32, so the first and last cells are mostly padding."""
    frame = np.zeros((200, 320, 3), np.uint8)
    frame[30:90, 90:150, 1] = 200
    assert predict("boxed", frame).region == (0, -60, 320, 260)
    expected = np.zeros((200, 320), bool)
    expected[20:100, 80:160] = True
    np.testing.assert_array_equal(tinted(command, "boxed", frame), expected)


def test_labels(command, predict):
    frame = np.full((8, 8, 3), (0, 200, 0), np.uint8)
    assert predict("cropped", frame).labels == ["red", "green", "blue"]
    assert predict("mask", frame).labels == ["background", "text"]
    assert predict("boxed", frame).labels == predict("miscounted", frame).labels == []
    Image.fromarray(frame).save("in.png")
    shares = json.loads(command("infer", "cropped", "in.png", "--json"))
    assert shares == [{"class_id": 1, "label": "green", "share": 1}]
    assert command("infer", "cropped", "in.png", "-o", "map.npy").split() == ["green", "100.0%"]
    np.testing.assert_array_equal(np.load("map.npy"), np.ones((32, 32), np.uint8), strict=True)


THIRDS = np.uint8(200 * np.eye(3))[np.arange(64).reshape(8, 8) % 3]


@pytest.mark.parametrize("model", ["logits", "picked"])
def test_classes_past_255(command, predict, model):
    expected = np.int32([280, 7, 299])[THIRDS.argmax(axis=2)]
    np.testing.assert_array_equal(predict(model, THIRDS).classes, expected, strict=True)
    assert tinted(command, model, THIRDS).all()
    shares = json.loads(command("infer", model, "in.png", "--json"))
    assert [each["class_id"] for each in shares] == [7, 280, 299]
    assert shares[1].get("label") == {"logits": "thing 280", "picked": None}[model]


def test_up_to_256_classes_stay_bytes(predict):
    for model, classes in [("few", [0, 7, 0]), ("looked_up", [0, 100, 200])]:
        expected = np.uint8(classes)[THIRDS.argmax(axis=2)]
        np.testing.assert_array_equal(predict(model, THIRDS).classes, expected, strict=True)


def test_a_class_that_nothing_foretold_is_kept(predict):
    assert predict("computed", np.full((8, 8), 254, np.uint8)).classes.dtype == np.uint8
    assert (predict("computed", np.full((8, 8), 255, np.uint8)).classes == 1000).all()
