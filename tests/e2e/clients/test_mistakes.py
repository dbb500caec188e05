"""A request's mistakes are refused, in words that give the next step."""

import io

import known_models
import numpy as np
import onnx
import pytest
from harness import Server, infer_request, refusal, save_model
from PIL import Image

PURPLE = np.full((32, 32, 3), (200, 0, 200), np.uint8)
GREY = np.full((6, 8), 90, np.uint8)
DEEP = np.full((32, 32), 4095, np.uint16)
PAIR = {"a": np.ones((1, 4), np.float32), "b": np.ones((1, 4), np.float32)}


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    known_models.write_all(models)
    for name, labels in {"signs": '["1", "60"]', "bolts": '["bolt, M6", "bolt"]'}.items():
        (models / f"{name}.onnx").symlink_to("boxes.onnx")
        settings = f"labels: {labels} frames {{ std: 255 }} detect {{ head: END_TO_END }}"
        (models / f"{name}.pbtxt").write_text(settings)
    dreamer = onnx.load(models / "regions.onnx")
    onnx.helper.set_model_props(dreamer, {"task": "dream", "stride": "32", "imgsz": "[32, 32]"})
    onnx.save(dreamer, models / "dreamer.onnx")
    save_model(
        models / "palette.onnx",
        "(float[1,1,2,2] x) => (float[1,1,2,2] y) { i = Cast <to=7> (x) y = Gather (table, i) }",
        "frames {} image {}",
        table=[10, 20, 30],
    )
    with Server("--models", models) as server:
        yield server


@pytest.fixture
def python(convlane, serving):
    with convlane.Client(serving.address) as client:
        yield client


@pytest.fixture
def refused(convlane):
    def call(method, *arguments, **parameters):
        with pytest.raises(convlane.Error) as caught:
            method(*arguments, **parameters)
        return caught.value.message

    return call


@pytest.mark.parametrize(
    ("model", "frame", "parameters", "words"),
    [
        ("boxes", PURPLE, {"conf": 0.8}, "'conf' (did you mean 'score_threshold'?)"),
        ("boxes", PURPLE, {"threshold": 0.9}, "did you mean 'score_threshold'"),
        ("boxes", PURPLE, {"score_treshold": 0.9}, "did you mean 'score_threshold'"),
        ("boxes", PURPLE, {"fromat": "bgr"}, "did you mean 'format'"),
        ("boxes", PURPLE, {"Timing": True}, "did you mean 'timing'"),
        ("boxes", PURPLE, {"zebra": 1}, "'zebra'; this request takes 'score_threshold', "),
        ("boxes", PURPLE, {"triton_other": 1}, "no parameter 'triton_other'"),
        ("boxes", PURPLE, {"top_k": 1}, "is for a frame that is sent to a classifier"),
        ("boxes", PURPLE, {"iou_threshold": 0.5}, "a detector with NMS"),
        ("boxes", PURPLE, {"classes": ["bleu"]}, "did you mean 'blue'"),
        ("boxes", PURPLE, {"classes": ""}, "is empty; leave it out for every class"),
        ("boxes", PURPLE, {"classes": True}, "must be a number"),
        ("boxes", PURPLE, {"classes": [0.5]}, "holds '0.5'"),
        ("boxes", PURPLE, {"classes": [[0]]}, "JSON of numbers and labels"),
        ("signs", PURPLE, {"classes": ["0"]}, "the labels are '1', '60'"),
        ("colours", PURPLE, {"topk": 1}, "did you mean 'top_k'"),
        ("colours", PURPLE, {"score_threshold": 0.5}, "sent to a detector"),
        ("regions", PURPLE, {"classes": [0]}, "sent to a detector"),
        ("negative", GREY, {"format": "gray"}, "did you mean 'grey'"),
        ("negative", GREY, {"matrix": "bt601", "range": "full"}, "format set to nv12"),
        ("negative", PURPLE, {"format": "bgr", "range": "full"}, "NV12"),
        ("negative", PURPLE, {"bits": 12}, "16-bit samples"),
        ("negative", png(PURPLE), {"bits": 12}, "16-bit samples"),
        ("negative", png(PURPLE), {"format": "bgr"}, "a picture file states its own"),
        ("negative", png(PURPLE), {"width": 8}, "raw pixels"),
        ("negative", DEEP, {"bits": 10}, "bits is 10, but the frame has samples of 12 bits"),
        ("negative", png(DEEP), {"bits": 11}, "samples of 12 bits"),
    ],
    ids=lambda value: str(value)[:24] if isinstance(value, str | dict) else "",
)
def test_a_frame_s_parameters(python, refused, model, frame, parameters, words):
    assert words in refused(python.predict, model, frame, **parameters)


def test_a_tensor_request_s_parameters(python, refused):
    assert "did you mean 'backend'" in refused(python.infer, "pair", PAIR, bakend="cpu")
    own = {"x": np.zeros((1, 3, 32, 32), np.float32)}
    assert "is for a frame" in refused(python.infer, "boxes", own, score_threshold=0.5)
    assert "requested output" in refused(python.infer, "pair", PAIR, classification=2)


def test_parameters_of_inputs_and_outputs(serving):
    call = serving.connect().call_model
    message = infer_request("negative", frame=PURPLE)
    message.inputs[0].parameters["format"].string_param = "bgr"
    assert "input 'frame': it has no parameter 'format'" in refusal(call, message).details()
    message = infer_request("pair", **PAIR)
    message.outputs.add(name="product").parameters["clasification"].int64_param = 1
    assert "did you mean 'classification'" in refusal(call, message).details()


def test_what_triton_reserves_is_accepted(serving):
    message = infer_request("pair", **PAIR)
    for name in ("priority", "sequence_id"):
        message.parameters[name].int64_param = 1
    for name in ("sequence_start", "sequence_end", "triton_enable_empty_final_response"):
        message.parameters[name].bool_param = True
    message.parameters["binary_data_output"].bool_param = True
    message.inputs[0].parameters["binary_data_size"].int64_param = 16
    message.outputs.add(name="product").parameters["binary_data"].bool_param = True
    assert serving.connect().call_model(message).outputs[0].name == "product"


def test_bits_apply_to_a_file_as_to_an_array(python):
    for frame in (DEEP, png(DEEP)):
        assert (python.predict("negative", frame, bits=12).pixels == 0).all()


def test_only_the_samples_that_show_must_fit_their_bits(python, refused):
    rows = np.full((700, 1001), 1023, np.uint16)  # It arrives in several pieces.
    rows[:, 999:] = 65535
    given = {"format": "rgb", "width": 333, "bits": 10}
    assert len(python.predict("colours", rows, **given).labels) == 2
    rows[-1, 998] = 1024
    assert "samples of 11 bits" in refused(python.predict, "colours", rows, **given)


@pytest.mark.parametrize(
    ("model", "classes", "labels"),
    [
        ("boxes", [], []),
        ("boxes", np.int64([]), []),
        ("boxes", frozenset({np.int32(1)}), ["blue"]),
        ("boxes", ["0"], ["red"]),
        ("boxes", "1, red", ["blue", "red"]),
        ("signs", ["1"], ["1"]),
        ("signs", "1", ["1"]),
        ("signs", ["60"], ["60"]),
        ("signs", [1], ["60"]),
        ("signs", 1, ["60"]),
        ("bolts", ["bolt, M6"], ["bolt, M6"]),
        ("bolts", "bolt, M6", ["bolt, M6"]),
    ],
)
def test_classes(python, model, classes, labels):
    assert sorted(python.predict(model, PURPLE, classes=classes).labels) == labels


def test_the_command_passes_on_an_empty_filter(command):
    Image.fromarray(PURPLE).save("purple.png")
    assert "is empty" in command("infer", "boxes", "purple.png", "--classes", "", status=1)
    assert "red" not in command("infer", "boxes", "purple.png", "--classes", "[]")


def test_why_a_task_is_served_as_tensors_only(python, refused, command, serving):
    why = "no answer for its metadata's task, 'dream'"
    assert why in refused(python.predict, "dreamer", PURPLE)
    Image.fromarray(PURPLE).save("purple.png")
    assert why in command("infer", "dreamer", "purple.png", "--server", serving.address, status=1)
    assert why in serving.log()


def test_the_nearest_tensor_is_named(python, refused):
    assert "did you mean 'x'" in refused(python.infer, "boxes", {"X": PAIR["a"]})


def test_an_index_out_of_range_fails_a_frame(python, refused):
    levels = np.uint8([[0, 1], [2, 0]])
    assert python.predict("palette", levels).pixels.ravel().tolist() == [10, 20, 30, 10]
    assert 'Gather (node "y"): an index is out' in refused(python.predict, "palette", levels + 1)
