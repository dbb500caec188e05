"""Every kind of answer through Python, the command and the HTTP route."""

import asyncio
import dataclasses
import json
from pathlib import Path

import known_answers
import numpy as np
import pytest
from harness import Server
from PIL import Image
from web import fetch

PURPLE = (204, 0, 102)
BOXES = [(40, 80, 120, 240), (160, 120, 280, 240)]  # Of the pipelines' two objects.


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    known_answers.write_all(folder)
    with Server("--backend=cpu", "--models", folder, "--http-port=0") as server:
        yield server


@pytest.fixture(scope="module")
def address(server):
    return server.address


@pytest.fixture
def client(convlane, address):
    with convlane.Client(address) as client:
        yield client


@pytest.fixture
def frame(command):
    """Also saved as in.png. Its right half is green, and gets brighter downwards."""
    frame = np.full((320, 320, 3), PURPLE, np.uint8)
    frame[:, 160:] = np.arange(320)[:, None, None] * [0, 0.5, 0] + [0, 90, 0]
    Image.fromarray(frame).save("in.png")
    return frame


@pytest.fixture
def printed(command, frame):
    return lambda model, *flags: json.loads(
        command("infer", model, "in.png", "--json", *flags).splitlines()[0]
    )


@pytest.fixture
def drawn(command, frame):
    """Which pixels the command changes."""

    def changed(model, *flags):
        command("infer", model, "in.png", "-o", "out.png", *flags)
        return (np.array(Image.open("out.png")) != frame).any(axis=2)

    return changed


def plain(answer):
    return answer if isinstance(answer, dict) else dataclasses.asdict(answer)


def test_masks(client, frame, printed, drawn):
    found = client.predict("shapes", frame, frame_size=True)
    assert found.masks.shape == (2, 320, 320) and found.masks.dtype == bool
    assert found.masks[:, [100, 220, 220], [80, 80, 240]].tolist() == [[1, 0, 0], [0, 0, 1]]
    np.testing.assert_array_equal(found[1].mask, found.masks[1])
    assert found[1].mask_region == (0, 0, 320, 320)
    rle = found[1].mask_rle
    assert printed("shapes", "--frame-size")[1]["mask"] == {
        "size": [320, 320],
        "counts": rle["counts"].decode(),
        "region": [0, 0, 320, 320],
    }
    for flags in [], ["--frame-size"]:
        assert drawn("shapes", *flags)[[130, 220, 220], [80, 80, 240]].tolist() == [1, 0, 1]
    assert len(client.predict("shapes", frame, score_threshold=0.95).masks) == 0


def test_oriented_boxes(client, frame, printed, drawn):
    corners = client.predict("turned", frame)[0].corners
    assert sorted(corners.round().tolist()) == [[60, 160], [160, 60], [160, 260], [260, 160]]
    np.testing.assert_array_equal(np.float32(printed("turned")[0]["corners"]), corners)
    assert drawn("turned")[[210, 260, 160], [110, 60, 160]].tolist() == [1, 0, 0]


def test_embeddings(client, frame, printed, command):
    embedding = client.predict("tint", frame[:, :160]).embedding
    np.testing.assert_allclose(embedding, PURPLE / np.linalg.norm(PURPLE), atol=1e-6)
    whole = client.predict("tint", frame).embedding
    np.testing.assert_array_equal(np.float32(printed("tint")["embedding"]), whole)
    assert "save it as .npy" in command("infer", "tint", "in.png", "-o", "out.png", status=1)
    Image.fromarray(frame).save("other.jpg")
    assert "embedding of 3" in command("infer", "tint", "in.png", "other.jpg", "-o", "saved")
    np.testing.assert_array_equal(np.load("saved/in.png.npy"), whole)


def test_text_and_pose(convlane, client, frame, printed, drawn):
    assert client.predict("reader", frame) == convlane.Text("é<", pytest.approx(5 / 6))
    assert printed("reader") == {"text": "é<", "score": pytest.approx(5 / 6)}
    assert drawn("reader")[:15, :30].all()
    keypoints = client.predict("joints", frame).keypoints
    np.testing.assert_array_equal(np.float32(printed("joints")["keypoints"]), keypoints)
    columns, rows = keypoints[:, :2].astype(int).T
    changed = drawn("joints")
    assert changed[rows, columns].all() and changed.mean() < 0.01


def test_dense_values(client, frame, printed, command):
    depth = client.predict("depth", frame)
    np.testing.assert_allclose(depth.values, frame.mean(axis=2, keepdims=True), rtol=1e-6)
    summary = printed("depth", "-o", "out.npy")
    assert (summary["shape"], summary["region"]) == ([320, 320, 1], list(depth.region))
    np.testing.assert_array_equal(np.load("out.npy"), depth.values)
    command("infer", "depth", "in.png", "-o", "out.png")
    least, most = np.array(Image.open("out.png"), int)[[0, 300], [300, 20]]
    assert least[2] > least[1] and most[1] > 2 * most[2]  # Purple, and yellow.


def test_the_networks_own_outputs(client, frame, printed):
    np.testing.assert_allclose(client.predict("raw", frame[:, :160])["y"], [PURPLE], rtol=1e-6)
    assert [(one["name"], one["shape"]) for one in printed("raw")] == [("y", [1, 3])]


def test_results_are_indexed_as_arrays_are(client, frame):
    found = client.predict("shapes", frame)
    assert found[-1].label == found[np.int64(1)].label == "blue"
    for key in [slice(1, None), [1], found.classes == 1, [False, True]]:
        assert found[key].labels == ["blue"]
        np.testing.assert_array_equal(found[key].boxes, found.boxes[1:])
        np.testing.assert_array_equal(found[key].masks, found.masks[1:])
    assert len(found[[]]) == 0 and found[::-1].labels == ["blue", "red"]
    with pytest.raises(IndexError):
        found[2]
    classes = client.predict("colours", frame[:, :160])
    assert (classes[0].label, classes[1:].labels, len(classes)) == ("red", ["blue"], 2)


def test_a_list_of_frames(convlane, client, address, frame):
    frames = [frame[:9, :9], frame[:, 160:], Image.new("RGB", (5, 7), "blue")] * 12

    async def predict(frames):
        async with convlane.AsyncClient(address) as other:
            return await other.predict("colours", frames)

    for call in (
        lambda each: client.predict("colours", each),
        lambda each: asyncio.run(predict(each)),
    ):
        assert [one.labels[0] for one in call(frames)] == ["red", "green", "blue"] * 12
        assert call([]) == []
        with pytest.raises(convlane.Error, match="frame 1: "):
            call([frame, b"no picture", frame])


@pytest.mark.parametrize("model", sorted(set(known_answers.SECOND_MODELS) - {"joints"}))
def test_an_object_gets_what_its_region_does(client, frame, printed, model):
    regions = client.predict(model, frame, regions=BOXES)
    found = client.predict("everything", frame)
    np.testing.assert_equal([plain(one.then[model]) for one in found], list(map(plain, regions)))
    flags = [f"--region={','.join(map(str, box))}" for box in BOXES]
    seconds = [one["then"][model] for one in printed("everything")]
    assert seconds == [printed(model, flag) for flag in flags]
    if model != "raw":  # Its outputs are summarised together.
        assert seconds == printed(model, *flags)


def test_an_objects_pose(client, frame, printed):
    """A pose model sees more than the region: here a square of 200 around (80, 160)."""
    expected = [[80, 110, 0.9], [30, 210, 0.9]]
    pose = client.predict("everything", frame)[0].then["joints"]
    np.testing.assert_allclose(pose.keypoints, expected, rtol=1e-6)
    np.testing.assert_allclose(printed("everything")[0]["then"]["joints"]["keypoints"], expected)


def test_regions_keep_their_own_sizes(client, frame, command, drawn):
    crops = [frame[top:bottom, left:right] for left, top, right, bottom in BOXES]
    flags = [f"--region={','.join(map(str, box))}" for box in BOXES]
    command("infer", "negative", "in.png", *flags, "-o", "out.png")
    pictures = client.predict("negative", frame, regions=np.float32(BOXES))
    for i, crop in enumerate(crops):
        np.testing.assert_array_equal(pictures[i].pixels, 255 - crop)
        np.testing.assert_array_equal(Image.open(f"out.{i}.png"), 255 - crop)
    changed = drawn("colours", *flags)
    assert changed[[85, 125, 5], [50, 170, 5]].tolist() == [1, 1, 0]  # Labels, in their corners.
    assert len(client.predict("boxes", frame, regions=BOXES[:1])) == 1
    assert client.predict("boxes", frame, regions=np.empty((0, 4))) == []
    with pytest.raises(ValueError, match="x1, y1, x2, y2"):
        client.predict("boxes", frame, regions=[(1, 2, 3)])


def test_objects_that_a_second_model_passed_over(client, frame, printed, command, server):
    found = client.predict("some", frame)
    assert [list(one.then) for one in found] == [["reader"], ["colours"]]
    assert found.cut == found[1:].cut == ["reader"] and found.then["colours"][0] is None
    assert found[1:].then["colours"][0].labels[0] == "green"
    assert [list(one["then"]) for one in printed("some")] == [["reader"], ["colours"]]
    text = command("infer", "some", "in.png")
    assert '  reader: "é<"' in text and "reader ran on only some" in text
    assert json.loads(command("infer", "some", ".", "--json").splitlines()[0])["cut"] == ["reader"]
    assert fetch(server, "/v1/models/some", Path("in.png").read_bytes()).headers["Convlane-Cut"]
    assert list(client.predict("everything", frame, score_threshold=0.95)) == []
    assert printed("everything", "--threshold=0.95") == []


def test_pipelines_nest(client, frame, printed, drawn):
    red, blue = client.predict("nested", frame)
    assert blue.then["some"][1].then["colours"].labels[0] == "green"
    assert red.then["shapes"][0].mask_region == red.box
    inner = printed("nested")[1]["then"]["some"][1]
    assert inner["then"]["colours"][0]["label"] == "green"
    _, _, right, bottom = map(int, inner["box"])
    assert drawn("nested")[bottom, right]


def test_tiles(client, frame, printed):
    found = client.predict("boxes", frame, tile=160, overlap=0)
    assert len(found) > len(client.predict("boxes", frame))
    boxes = [one["box"] for one in printed("boxes", "--tile=160", "--overlap=0")]
    np.testing.assert_array_equal(np.float32(boxes), found.boxes)


@pytest.mark.parametrize("model", ["shapes", "turned", "everything", "nested", "depth", "tint"])
def test_http_gives_the_commands_json(server, printed, model):
    photo = Path("in.png").read_bytes()
    assert fetch(server, f"/v1/models/{model}", photo).json == printed(model)
    parts = fetch(server, f"/v1/models/{model}?regions=0,0,99,99;9,9,320,200", photo).json
    assert parts == printed(model, "--region=0,0,99,99", "--region=9,9,320,200")
