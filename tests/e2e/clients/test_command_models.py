import json
import subprocess
from pathlib import Path

import known_models
import numpy as np
import pytest
from harness import Server
from onnx import helper
from PIL import Image

PURPLE = (204, 0, 102)


@pytest.fixture(autouse=True)
def purple(command):
    Image.new("RGB", (320, 160), PURPLE).save("purple.png")


def test_models(command):
    models = {model["name"]: model for model in json.loads(command("models", "--json"))}
    assert models["boxes"]["task"] == "detect"
    assert models["pair"]["inputs"][1]["name"] == "b"
    assert models["broken"]["state"] == "UNAVAILABLE"
    assert models["broken"]["reason"] in command("models")


def test_names_and_reasons_stay_text(command, tmp_path):
    known_models.save(
        tmp_path / "odd.onnx",
        [helper.make_node("ReduceMean", ["x\n\x1b[2J"], ["y"], axes=[2, 3], keepdims=0)],
        {"x\n\x1b[2J": [1, 3, 8, 8]},
        {"y": [1, 3]},
        'labels: ["rouge été", "\u202egreen", "\u009b2Jblue"] frames {} classify {}',
    )
    nodes = [helper.make_node("Unheard", ["x"], ["t"]), helper.make_node("Unseen", ["t"], ["y"])]
    known_models.save(tmp_path / "refused.onnx", nodes, {"x": [1]}, {"y": [1]})
    forged = "a\nred  1.000\x9b.png"
    Path(forged).write_bytes(Path("purple.png").read_bytes())
    with Server("--backend=cpu", "--models", tmp_path) as server:
        table = command("models", "-s", server.address).splitlines()
        infer = ["infer", "odd", "-s", server.address, forged, "purple.png"]
        text, lines = command(*infer), command(*infer, "--json")
    assert [line.split()[0] for line in table if line[0] != " "] == ["NAME", "odd", "refused"]
    assert any("Unseen" in line for line in table[3:])
    assert "".join([*table, *text.split("\n"), *lines.split("\n")]).isprintable()
    name, *rows = text.splitlines()[:4]
    assert name == r"a\u000ared  1.000\u009b.png"
    assert len({row.rindex(".") for row in rows}) == 1  # The scores line up.
    assert json.loads(lines.splitlines()[0])["file"] == forged
    assert "\x1b" not in command("models", "\x1b[2J", status=2)


def test_detector(command):
    found = json.loads(command("infer", "boxes", "purple.png", "--json"))
    assert found == [
        {
            "class_id": 0,
            "label": "red",
            "score": pytest.approx(0.8, 1e-4),
            "box": [40, 80, 120, 140],
        },
        {
            "class_id": 1,
            "label": "blue",
            "score": pytest.approx(0.4, 1e-4),
            "box": [200, 80, 280, 140],
        },
    ]
    assert "red" not in command("infer", "boxes", "purple.png", "--classes", "blue")
    assert command("infer", "boxes", "purple.png", "--threshold", 0.9, "--json") == "[]\n"


def test_boxes_are_drawn_with_labels(command):
    command("infer", "boxes", "purple.png", "--threshold", 0.5, "-o", "out.png")
    drawn = np.array(Image.open("out.png"))
    changed = (drawn != PURPLE).any(axis=2)
    assert changed[110, 40] and changed[140, 80]
    assert not changed[110, 80] and not changed[:, 130:].any()
    assert (drawn[60:80, 40:110].sum(axis=2) < 100).sum() > 50  # The label's ink.


def test_classifier_on_an_array_of_bgr(command):
    np.save("bgr.npy", np.array(Image.open("purple.png"))[..., ::-1])
    flags = ["--param", "format=bgr", "--top", "3", "--json", "-o", "out.png"]
    found = json.loads(command("infer", "colours", "bgr.npy", *flags))
    assert [one["label"] for one in found] == ["red", "blue", "green"]
    assert Image.open("out.png").getpixel((319, 159)) == PURPLE


def test_segmenter(command):
    picture = Image.open("purple.png")
    picture.paste((0, 200, 0), (240, 0, 320, 160))
    picture.save("parts.png")
    shares = json.loads(command("infer", "regions", "parts.png", "--json", "-o", "out.png"))
    assert shares == [{"class_id": 0, "share": 0.75}, {"class_id": 1, "share": 0.25}]
    changed = (np.array(Image.open("out.png")) != picture).any(axis=2)
    assert changed[:, 240:].all() and not changed[:, :240].any()


def test_image_model_takes_a_picture_or_its_own_tensor(command, pixels):
    Image.fromarray(pixels).save("in.png")
    command("infer", "negative", "in.png", "-o", "out.png")
    np.testing.assert_array_equal(Image.open("out.png"), 255 - pixels)
    planes = pixels.transpose(2, 0, 1).astype(float)
    np.save("planes.npy", planes)
    command("infer", "negative", "planes.npy", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), 255 - planes[None])


def test_several_inputs_and_outputs(command):
    np.save("a.npy", [1, 2, 3, 4])
    flags = ["--input", "b=a.npy", "--input", "a=a.npy", "--json", "-o", "out.npy"]
    assert json.loads(command("infer", "pair", *flags))[1]["max"] == 16
    assert np.load("out._sum_0.npy").tolist() == [[2, 4, 6, 8]]
    assert np.load("out.product.npy").tolist() == [[1, 4, 9, 16]]
    assert "--input NAME=FILE" in command("infer", "pair", "a.npy", status=1)
    assert "frame settings" in command("infer", "pair", "purple.png", status=1)
    assert "unknown model" in command("infer", "absent", "a.npy", status=1)


def test_a_folder_goes_on_past_a_bad_file(command):
    photos = Path("photos")
    photos.mkdir()
    for name, colour in [("a é.JPG", "red"), ("c.png", "blue"), ("d\x1b[2J.png", "lime")]:
        Image.new("RGB", (50, 40), colour).save(photos / name)
    for name in ["b.jpg", "._a.jpg", "notes.txt"]:
        (photos / name).write_text("not a picture")
    output = command("infer", "colours", photos, "--json", "-o", "drawn", status=1)
    lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert [line["result"][0]["label"] for line in lines if "result" in line] == [
        "red",
        "blue",
        "green",
    ]
    assert lines[1]["file"] == "photos/b.jpg" and "not a JPEG" in lines[1]["error"]
    assert "1 of 4 files failed" in output
    assert len(list(Path("drawn").iterdir())) == 3
    assert "\x1b" not in command("infer", "colours", photos, status=1)
    assert "would replace it" in command("infer", "colours", photos, "-o", "./photos/", status=1)


def test_demo(tmp_path):
    script = Path(__file__).parents[3] / "scripts/demo.sh"
    subprocess.run([script, tmp_path / "demo"], check=True, timeout=120)
    assert Image.open("demo/operations.png").size == (1280, 720)
    sketch = np.array(Image.open("demo/sketch.png").convert("L"))
    assert np.median(sketch) > 190 and 0.002 < (sketch < 100).mean() < 0.1
