"""A picture goes in with curl, or as a video recorder sends it."""

import json
import subprocess

import numpy as np
import pytest
import requests
from harness import PATIENCE_SECONDS, Server, program, save_model
from web import fetch, picture, post_form


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, timeout=PATIENCE_SECONDS).stdout


@pytest.mark.parametrize("model", ["boxes", "colours", "regions", "negative"])
def test_curl_gets_what_the_command_prints(serving, tmp_path, model):
    (photo := tmp_path / "photo.png").write_bytes(picture())
    url = f"http://{serving.http_address}/v1/models/{model}"
    printed = output_of(
        program("convlane"), "infer", "--server", serving.address, model, photo, "--json"
    )
    assert json.loads(printed)
    assert output_of("curl", "--noproxy", "*", "-sf", "--data-binary", f"@{photo}", url) == printed


def test_the_query_holds_the_parameters(serving):
    def labels(query):
        return [box["label"] for box in fetch(serving, f"/v1/models/boxes?{query}", picture()).json]

    assert labels("") == ["red", "blue"]
    assert labels("score_threshold=0.7") == ["red"]
    assert labels("classes=%5B1%5D") == labels("classes=blue") == ["blue"]
    timed = fetch(serving, "/v1/models/boxes/versions/1?timing=true", picture())
    assert "compute;dur=" in timed.headers["Server-Timing"]
    assert serving.metric("convlane_requests_total", model="boxes", status="OK") >= 5


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("boxes?score_treshold=0.5", picture(), 400, "did you mean 'score_threshold'"),
        ("boxes?classes=red&classes=blue", picture(), 400, "more than once"),
        ("boxes?classes=%zz", picture(), 400, "is not valid"),
        ("boxes", b"photo.jpg", 400, "is not a JPEG"),
        ("boxes", b"", 400, "holds no picture"),
        ("boxs", picture(), 404, "'boxes'"),
        ("boxes/versions/7", picture(), 404, "version"),
        ("pair", picture(), 400, "only its own tensors"),
        ("broken", picture(), 503, "broken"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(serving, path, body, status, words):
    reply = fetch(serving, f"/v1/models/{path}", body)
    assert reply.says(status, words), reply


@pytest.mark.parametrize("path", ["/v2/models/boxes/infer", "/v1/vision/detection"])
def test_a_query_is_refused_where_it_would_do_nothing(serving, path):
    assert fetch(serving, f"{path}?score_threshold=0.9", b"{}").says(400, "takes no query")


def test_a_forms_headers_are_limited(serving):
    fields = {"image": picture(), "x" * 2000: ""}
    assert post_form(serving, "/v1/vision/detection", **fields).says(400, "too long")


def test_a_form_is_pointed_to_the_plain_body(serving):
    assert post_form(serving, "/v1/models/boxes", image=picture()).says(400, "--data-binary")


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_curls_text_option_is_pointed_to_the_binary_one(serving, tmp_path, kind):
    (photo := tmp_path / "photo").write_bytes(picture(kind=kind))
    curl = ["curl", "--noproxy", "*", "-s", f"http://{serving.http_address}/v1/models/boxes"]
    assert b"--data-binary @" in output_of(*curl, "-d", f"@{photo}")
    assert b"--data-binary @" in output_of(*curl, "--data-binary", photo)
    photo.write_bytes(picture(kind=kind)[:60])
    refusal = json.loads(output_of(*curl, "--data-binary", f"@{photo}"))
    assert "curl" not in refusal["error"]


def test_a_recorders_call(serving):
    """With the library and the fields that Frigate uses."""
    with requests.Session() as session:
        session.trust_env = False
        reply = session.post(
            f"http://{serving.http_address}/v1/vision/detection",
            data={"api_key": ""},
            files={"image": picture(kind="JPEG", size=(320, 320))},
            timeout=PATIENCE_SECONDS,
        ).json()
    red, blue = reply["predictions"]
    assert reply["success"] and blue["label"] == "blue"
    box = {"x_min": 40, "y_min": 160, "x_max": 120, "y_max": 280}
    assert red == {"label": "red", "confidence": pytest.approx(0.9, abs=0.01), **box}

    sure = post_form(serving, "/v1/vision/custom/boxes", image=picture(), min_confidence=0.7)
    assert [found["label"] for found in sure.json["predictions"]] == ["red"]
    assert fetch(serving, "/v1/vision/custom/list", b"").json["models"] == ["boxes"]


def test_a_recorders_mistakes(serving):
    for reply, words in [
        (post_form(serving, "/v1/vision/detection", photo=picture()), "no field 'image'"),
        (post_form(serving, "/v1/vision/custom/colours", image=picture()), "not a detector"),
        (fetch(serving, "/v1/vision/detection", picture()), "multipart/form-data"),
        (
            post_form(serving, "/v1/vision/detection", image=picture(), min_confidence=45),
            "min_confidence",
        ),
    ]:
        assert reply.says(400, words) and reply.json["success"] is False, reply


def test_several_detectors_and_many_objects(tmp_path):
    rows = np.zeros((1, 300, 6))
    rows[0, :30] = [[i, 0, i + 1, 9, 0.99 - i / 100, 0] for i in range(30)]
    graph = """(float[1, 3, 32, 32] x) => (float[1, 300, 6] y) {
        mean = ReduceMean<keepdims=0>(x)  none = Mul(mean, zero)  y = Add(rows, none) }"""
    for name in ("a", "b"):
        settings = f'labels: "{name}" detect {{ head: END_TO_END }}'
        save_model(tmp_path / f"{name}.onnx", graph, settings, rows=rows, zero=0)
    with Server("--models", tmp_path, "--http-port=0") as server:
        assert post_form(server, "/v1/vision/detection", image=picture()).says(400, "--detector")
    with Server("--models", tmp_path, "--http-port=0", "--detector=b") as server:
        found = post_form(server, "/v1/vision/detection", image=picture()).json["predictions"]
    assert [(each["label"], each["x_min"]) for each in found] == [("b", 2 * i) for i in range(20)]


@pytest.mark.parametrize(
    ("name", "words"),
    [("boxs", "did you mean 'boxes'"), ("colours", "not a detector"), ("boxes", None)],
)
def test_a_wrong_detector_is_reported_at_the_start(models, name, words):
    with Server("--models", models, "--http-port=0", "--detector", name) as server:
        pass
    warnings = [line for line in server.log().splitlines() if "--detector" in line]
    assert [words in line for line in warnings] == ([True] if words else [])
