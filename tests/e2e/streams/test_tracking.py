"""Identities over time, from a detector whose findings the test dictates."""

import io

import numpy as np
import pytest
from footage import PERIOD_US, encode, exchange, play, with_parameters
from harness import infer_request, refusal, save_model
from PIL import Image
from scripted import HEIGHT, WIDTH, frame_with, save_scripted


@pytest.fixture(scope="module")
def models(models):
    save_scripted(models / "scripted.onnx")
    graph = "(float[1, 3, 4, 4] x) => (float[1, 3] y) { m = GlobalAveragePool(x) y = Flatten(m) }"
    save_model(models / "tint.onnx", graph, "classify {}")
    save_scripted(models / "curious.onnx", 'then { model: "tint" every: 4 }')
    return models


def walker(x, score=0.9, kind=0, y=100):
    return [x, y, x + 60, y + 120, score, kind]


def requests_of(script, model="scripted", **parameters):
    return [
        with_parameters(infer_request(model, frame=frame_with(objects)), track=True, **parameters)
        for objects in script
    ]


def track(client, script, **parameters):
    replies = exchange(client, requests_of(script, **parameters))
    assert [reply.error for reply in replies] == [""] * len(script)
    return [reply.outputs for reply in replies]


def ids(client, script, **parameters):
    return [outputs["track_ids"].tolist() for outputs in track(client, script, **parameters)]


def test_two_that_cross_keep_their_ids(client):
    script = [[walker(100 + 10 * t), walker(405 - 10 * t, 0.8, y=110)] for t in range(30)]
    answers = track(client, script)
    assert [outputs["track_ids"].tolist() for outputs in answers] == [[1, 2]] * 30
    for outputs, objects in zip(answers, script, strict=True):
        np.testing.assert_allclose(outputs["boxes"], np.array(objects)[:, :4], atol=3)


def test_a_newcomer_is_reported_from_its_second_frame(client):
    script = [[], [walker(50)], [walker(300)], [walker(302)], []]
    answers = track(client, script)
    assert [outputs["track_ids"].tolist() for outputs in answers] == [[], [], [], [1], []]
    assert [outputs["counts"].tolist() for outputs in answers] == [[0], [0], [0], [1], [0]]


def test_a_steady_low_score_is_tracked(client):
    assert ids(client, [[]] + [[walker(5 * t, 0.27)] for t in range(3)]) == [[], [], [1], [1]]


@pytest.mark.parametrize(("gap", "afterwards"), [(30, [[1], [1]]), (31, [[], [2]])])
def test_a_track_outlasts_thirty_frames_unseen(client, gap, afterwards):
    assert ids(client, [[walker(100)]] + [[]] * gap + [[walker(100)]] * 2)[-2:] == afterwards


@pytest.mark.parametrize(("weak", "parameters"), [(0.15, {}), (0.5, {"score_threshold": 0.6})])
def test_weak_detections_carry_a_track_but_stay_out_of_the_reply(client, weak, parameters):
    script = [[walker(100)], *([walker(100 + 8 * t, weak)] for t in range(1, 20)), [walker(260)]]
    assert ids(client, script, **parameters) == [[1], *[[]] * 19, [1]]


def test_a_class_may_waver_but_a_neighbour_of_another_class_is_someone_else(client):
    assert ids(client, [[walker(100)], [walker(101, kind=7)], [walker(102)]]) == [[1]] * 3
    assert ids(client, [[walker(100)], *[[walker(125, kind=1)]] * 2]) == [[1], [], [2]]


def test_a_track_stays_in_its_region(client):
    # The second region starts 10 pixels to the right, and each has a script of its own.
    def frame(first, second):
        pixels = np.zeros((HEIGHT, WIDTH + 10, 3), np.uint8)
        pixels[:, :WIDTH] = frame_with(first)
        pixels[:, 10:] |= frame_with(second)
        return pixels

    regions = f"0,0,{WIDTH},{HEIGHT};10,0,{WIDTH + 10},{HEIGHT}"
    frames = [frame([walker(100)], []), *[frame([], [walker(90)])] * 2, frame([walker(100)], [])]
    requests = [
        with_parameters(infer_request("scripted", frame=each), track=True, regions=regions)
        for each in frames
    ]
    found = [reply.outputs["track_ids"].tolist() for reply in exchange(client, requests)]
    assert found == [[1], [], [2], [1]]


def test_boxes_stay_in_the_frame(client):
    script = [[walker(max(0, 100 - 20 * t))] for t in range(8)]
    assert min(outputs["boxes"].min() for outputs in track(client, script)) == 0


def test_picture_files_that_decode_side_by_side_are_tracked_in_order(client, rng):
    requests = []
    for t in range(16):
        frame, file = frame_with([walker(30 * t)]), io.BytesIO()
        if t % 4 == 0:  # These take much longer to decode.
            frame[20:] = rng.integers(0, 256, frame[20:].shape)
        Image.fromarray(frame).save(file, "png", compress_level=1)
        requests.append(
            with_parameters(infer_request("scripted", frame=file.getvalue()), track=True)
        )
    assert [reply.outputs["track_ids"].tolist() for reply in exchange(client, requests)] == [
        [1]
    ] * 16


def test_a_second_model_runs_on_each_new_track_and_then_now_and_then(client):
    script = [[walker(100), walker(300, 0.8)][: 1 + (t > 0)] for t in range(8)]
    chosen = [each["then/tint/objects"].tolist() for each in track(client, script, model="curious")]
    assert chosen == [[0], [], [1], [], [0], [], [1], []]


def test_video_is_tracked_through_damage_and_max_fps(client):
    packets = encode("h264")
    del packets[11]
    replies = play(client, packets, "still", track=True, max_fps=1e6 / PERIOD_US / 2)
    assert {reply.state for reply in replies} == {"answered", "damaged", "rate"}
    assert {tuple(r.outputs["track_ids"]) for r in replies if r.outputs} == {(1,)}


def test_what_cannot_be_tracked_is_refused(client):
    [request] = requests_of([[]])
    assert "ModelStreamInfer" in refusal(client.call_model, request).details()
    batch = infer_request("scripted", frame=np.stack([frame_with([])] * 2))
    tensor = infer_request("bare", x=np.ones((1, 4), np.float32))
    for each, words in [(batch, "one frame in each"), (tensor, "track does not apply")]:
        assert words in exchange(client, [with_parameters(each, track=True)])[0].error
