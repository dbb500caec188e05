"""A wrong name of a model, a preset or a setting is answered with the right one."""

import pytest
from harness import Server, refusal, save_model

NEGATED = "(float[1,3,2,2] x) => (float[1,3,2,2] y) { y = Neg (x) }"
SLIPS = {
    'preset: "yolo11"': "did you mean 'yolov8'",
    'preset: "imagnet"': "did you mean 'imagenet'",
    'presett: "yolox"': "config.pbtxt:1: there is no setting 'presett' here (did you mean 'preset'",
    'label_file: "names.txt"': "did you mean 'label_filename'",
    "frames {} image {} std: 255": "it belongs in frames { }",
    "frame { std: 255 } image {}": "did you mean 'frames'",
    "frames { color: BGR } image {}": "did you mean 'colour'",
    "version_policy { specfic { versions: 1 } }": "did you mean 'specific'",
    'output { name: "y" labels: ["a"] }': "it belongs outside all braces",
}
# None of these changes an answer.
HARMLESS = """
    dynamic_bathing { } owner: "us" runtime: "" response_cache { enable: true }
    batch_input [] batch_output [] cc_model_filenames [] metric_tags [] model_warmup []
    model_transaction_policy { decoupled: false } model_repository_agents { } model_metrics { }
    input { name: "x" is_shape_tensor: false allow_ragged_batch: false }
    instance_group { name: "g" count: 2 gpus: [0] passive: false }
    optimization {
      priority: PRIORITY_MAX cuda { graphs: true } input_pinned_memory { enable: true }
      execution_accelerators { cpu_execution_accelerator [{ name: "openvino" }] } }"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    configs = {f"slip{i}": text for i, text in enumerate(SLIPS)} | {"harmless": HARMLESS}
    for name, text in configs.items():
        save_model(folder / name / "1/model.onnx", NEGATED)
        (folder / name / "config.pbtxt").write_text(text)
    for version in ("0", "01"):
        save_model(folder / "first" / version / "model.onnx", NEGATED)
    with Server("--models", folder) as server:
        yield server.connect()


@pytest.mark.parametrize(("number", "words"), list(enumerate(SLIPS.values())))
def test_a_slip_in_a_triton_config_stops_the_load(client, number, words):
    assert words in refusal(client.ask, "ModelMetadata", name=f"slip{number}").details()


def test_fields_that_change_no_answer_do_not(client):
    assert client.ask("ModelMetadata", name="harmless").versions == ["1"]


def test_version_0_is_served_but_not_one_with_a_leading_zero(client):
    assert client.ask("ModelMetadata", name="first").versions == ["0"]
    assert client.ask("ModelReady", name="first", version="0").ready


def test_an_unknown_model_is_told_which_there_are(client):
    def message(**fields):
        return refusal(client.ask, "ModelMetadata", **fields).details()

    assert "(did you mean 'first'?); the models are 'first', 'harmless'" in message(name="frist")
    assert "the versions served are 0" in message(name="first", version="3")
    assert "takes only its own tensors" in message(name="first.frames")
