"""precision: INT8, which the server calibrates from a folder of pictures."""

import re
import subprocess

import numpy as np
import pytest
from frame_calls import ask, assert_refused, check
from harness import Server, program, save_model, wait_until
from PIL import Image

NETWORK = """(float[N, 3, 16, 16] x) => (float[N, 8, 16, 16] y) {
  a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
  b = Relu(a)
  c = Conv<pads = [1, 1, 1, 1]>(b, middle)
  d = Add(c, b)
  e = Relu(d)
  y = Conv(e, last)
}"""
# One channel of `a` is huge and unused, so the layer that reads `a` sees the others as 0.
LOPSIDED = """(float[N, 3, 16, 16] x) => (float[N, 8, 16, 16] y) {
  a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
  b = Conv<pads = [1, 1, 1, 1]>(a, middle)
  y = Conv(b, last)
}"""
FRAMES = "frames { std: 255 } "
INT8 = FRAMES + 'precision: INT8 calibration: "pictures"'


def weights():
    rng = np.random.default_rng(0)
    shapes = {"first": (8, 3, 3, 3), "middle": (8, 8, 3, 3), "last": (8, 8, 1, 1)}
    return {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()} | {
        "bias": np.zeros(8)
    }


def picture(seed, most=255):
    return np.random.default_rng(seed).integers(0, most + 1, (16, 16, 3), np.uint8)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "pictures").mkdir()
    for number in range(20):
        Image.fromarray(picture(number)).save(tmp_path / f"pictures/{number:02}.PNG")
    (tmp_path / "pictures/notes.txt").write_text("not a picture")
    (tmp_path / "pictures/._00.png").write_text("not a picture")
    return tmp_path


def test_a_calibrated_model_answers_close_to_fp32_alone_and_in_a_batch(folder):
    save_model(folder / "exact.onnx", NETWORK, FRAMES, **weights())
    save_model(folder / "eight.onnx", NETWORK, INT8, **weights())
    frames = np.stack([picture(100), picture(101), picture(102)])
    with Server("--backend=cpu", "--models", folder) as server:
        client = server.connect()
        exact, eight = (ask(client, name, frames)["y"] for name in ("exact", "eight"))
        assert 1e-3 < (eight - exact).std() / exact.std() < 0.05
        np.testing.assert_allclose(
            ask(client, "eight", frames[1])["y"].ravel(), eight[1].ravel(), atol=1e-5
        )
        tensors = np.float32(frames.transpose(0, 3, 1, 2) / 255)
        np.testing.assert_allclose(client.infer("eight", x=tensors)["y"], eight, atol=1e-5)
        assert re.search(r"3 of 3 layers in 8 bits, 99\.\d+% agreement with FP32", server.log())


@pytest.mark.parametrize("isa", ["ALL", "AVX2"])
def test_check_reports_the_same_choice_each_time(folder, monkeypatch, isa):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", isa)
    save_model(folder / "eight.onnx", NETWORK, INT8, **weights())
    loads, report = check(folder / "eight.onnx")
    assert loads and "on 4 pictures that were held back" in report
    assert "3 of 3 convolutions and products run in 8 bits" in report
    assert re.search(r"conv 3x3 add relu: UINT8 .* -> UINT8", report)
    assert check(folder / "eight.onnx") == (loads, report)


def test_a_layer_that_loses_too_much_stays_in_floats(folder):
    lopsided = weights()
    lopsided["bias"][0] = 1e4
    lopsided["middle"][:, 0] = 0
    save_model(folder / "eight.onnx", LOPSIDED, INT8, **lopsided)
    loads, report = check(folder / "eight.onnx")
    assert loads and "2 of 3 layers in 8 bits, 99." in report
    assert re.search(r"conv 3x3: FP32 \[1, 8, ", report)


def test_a_model_is_refused_with_its_figure_if_the_pictures_held_back_disagree(folder):
    for number in range(20):
        if number % 5 != 4:
            Image.fromarray(picture(number, most=40)).save(folder / f"pictures/{number:02}.PNG")
    save_model(folder / "eight.onnx", NETWORK, INT8, **weights())
    loads, report = check(folder / "eight.onnx")
    assert not loads and re.search(r"too far off: .* \d+\.\d+% agreement .* needs 98%", report)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (FRAMES + "precision: INT8", "precision INT8 needs calibration"),
        (FRAMES + 'calibration: "pictures"', "no effect without precision: INT8"),
        ('precision: INT8 calibration: "pictures"', "needs a preset or frames"),
        (INT8.replace("pictures", "../pictures"), "inside the model's folder"),
        (INT8.replace("pictures", "absent"), "cannot read the calibration folder 'absent'"),
        (INT8.replace("pictures", "."), "has 0 pictures; it needs at least 10"),
        (INT8.replace("std: 255", "fit: SHRINK"), "a fit that resizes every picture to one size"),
    ],
)
def test_settings_that_cannot_work_are_refused(folder, settings, words):
    save_model(folder / "eight.onnx", NETWORK, settings, **weights())
    assert_refused(folder / "eight.onnx", words)


def test_a_damaged_picture_is_named_and_mending_it_loads_the_model(folder):
    (folder / "pictures/07.PNG").write_text("damaged")
    save_model(folder / "eight.onnx", NETWORK, INT8, **weights())
    assert_refused(folder / "eight.onnx", "the calibration picture '07.PNG'")
    with Server("--backend=cpu", "--models", folder) as server:
        (folder / "pictures/07.PNG").unlink()
        wait_until(lambda: "3 of 3 layers in 8 bits" in server.log())


def test_a_back_end_without_8_bit_kernels_refuses_it_by_name(folder, monkeypatch):
    monkeypatch.setenv("FAKE_GPU_STATE", str(folder / "state"))
    save_model(folder / "eight.onnx", NETWORK, INT8, **weights())
    command = [program("fake-gpu-server"), "--backend=cuda", "--check", folder / "eight.onnx"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "the back end fake has none" in result.stderr
