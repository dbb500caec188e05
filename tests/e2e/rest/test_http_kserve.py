"""KServe's v2 REST protocol, through other people's clients and by hand."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from analyzer import check_perf_analyzer
from harness import PATIENCE_SECONDS, Server
from numpy.testing import assert_array_equal
from tritonclient.utils import InferenceServerException, np_to_triton_dtype
from web import fetch, picture

X = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)


@pytest.fixture
def tritonclient(serving):
    with triton.InferenceServerClient(serving.http_address) as client:
        yield client


def input_of(name, array, binary=True):
    tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array, binary_data=binary)


def test_questions_about_the_server_and_its_models(tritonclient):
    assert tritonclient.is_server_live() and tritonclient.is_server_ready()
    assert tritonclient.is_model_ready("means", "1") and not tritonclient.is_model_ready("broken")
    assert "binary_tensor_data" in tritonclient.get_server_metadata()["extensions"]
    [x] = tritonclient.get_model_metadata("means")["inputs"]
    assert x == {"name": "x", "datatype": "FP32", "shape": [-1, 3, 2, 2]}
    config = tritonclient.get_model_config("means")
    assert (config["max_batch_size"], config["input"][0]["data_type"]) == (8, "TYPE_FP32")
    states = {model["name"]: model["state"] for model in tritonclient.get_model_repository_index()}
    assert (states["means"], states["broken"]) == ("READY", "UNAVAILABLE")
    tritonclient.infer("means", [input_of("x", X)])
    [statistics] = tritonclient.get_inference_statistics("means")["model_stats"]
    assert statistics["inference_count"] >= 2
    assert len(tritonclient.get_inference_statistics()["model_stats"]) > 5
    with pytest.raises(InferenceServerException, match="--model-control"):
        tritonclient.load_model("means")


def test_model_control(models):
    with Server("--models", models, "--http-port=0", "--model-control") as server:
        client = triton.InferenceServerClient(server.http_address)
        client.unload_model("means")
        assert not client.is_model_ready("means")
        with pytest.raises(InferenceServerException, match="'config' is not supported"):
            client.load_model("means", config="{}")
        client.load_model("means")
        control = "/v2/repository/models/means"
        assert fetch(server, f"{control}/versions/7/unload", b"").says(400, "all its versions")
        assert fetch(server, f"{control}/load", {"config": "{}"}).says(
            400, "unknown member 'config'"
        )
        assert client.is_model_ready("means")


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8", "int32", "int64", "bool"])
def test_every_type_keeps_its_values(tritonclient, rng, dtype, binary):
    x = rng.integers(0, 256, 80_000, np.uint8).view(dtype)
    x = x.view(np.uint8) > 127 if dtype == "bool" else x[np.isfinite(x)]
    output = triton.InferRequestedOutput("y", binary_data=binary)
    reply = tritonclient.infer(
        dtype.replace("32", "") if x.dtype.kind == "f" else dtype,
        [input_of("x", x, binary)],
        outputs=[output],
    )
    assert_array_equal(reply.as_numpy("y"), x)


def test_frames_classification_and_mixed_encodings(tritonclient):
    file = np.array([picture()], object)
    reply = tritonclient.infer("boxes", [input_of("frame", file)], parameters={"classes": "blue"})
    assert reply.as_numpy("labels").tolist() == [b"blue"]

    best = triton.InferRequestedOutput("y", binary_data=False, class_count=1)
    reply = tritonclient.infer("means", [input_of("x", X)], outputs=[best], request_id="é")
    assert reply.get_response()["id"] == "é"
    assert reply.get_output("y")["data"] == ["9.500000:2:blue", "21.500000:2:blue"]

    a = np.float32([[1, 2, 3, 4]])
    outputs = [triton.InferRequestedOutput("/sum:0", False), triton.InferRequestedOutput("product")]
    reply = tritonclient.infer("pair", [input_of("a", a, False), input_of("b", a)], outputs=outputs)
    assert_array_equal([reply.as_numpy("/sum:0"), reply.as_numpy("product")], [a + a, a * a])


def echo(data, datatype="FP32", **more):
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": [2], "data": data} | more]}


def test_json_by_hand(serving):
    reply = fetch(serving, "/v2/models/float16/infer", echo([[0.5], [-2]], "FP16"))
    assert reply.json["outputs"] == [
        {"name": "y", "datatype": "FP16", "shape": [2], "data": [0.5, -2]}
    ]
    header = json.dumps(echo(None, parameters={"binary_data_size": 8})).encode()
    length = {"Inference-Header-Content-Length": str(len(header))}
    body = header + np.float32([np.nan, 0.1]).tobytes()
    assert fetch(serving, "/v2/models/float/infer", body, length).json["outputs"][0]["data"] == [
        None,
        0.1,
    ]
    for bad, words in [
        (body[:-1], "only 7 bytes"),
        (body + b".", "belong to no input"),
        (b"{}", "Content-Length"),
    ]:
        assert fetch(serving, "/v2/models/float/infer", bad, length).says(400, words)


@pytest.mark.parametrize(
    ("model", "body", "words"),
    [
        ("float", b"{", "not valid JSON"),
        ("float", b"[" * 1_000_000 + b"]" * 1_000_000, "too deep"),
        ("float", b" " * (33 << 20), "send large tensors as binary"),
        ("float", {"input": []}, "did you mean 'inputs'"),
        ("float", {"inputs": [{}] * 2000}, "the limit is 1024"),
        ("float", echo([1, 2, 3]), "needs 8"),
        ("float", echo([1, "2"]), "does not fit FP32"),
        ("float", echo([1, 1e39]), "does not fit FP32"),
        ("float", echo([1, 2], "FP64"), "it must be FP32"),
        ("float", echo([1, 2], shape=[1.5]), "whole numbers"),
        ("float", echo(None), "either data"),
        ("float", echo([1, 2]) | {"parameters": {"timng": True}}, "did you mean 'timing'"),
        ("uint8", echo([1, 256], "UINT8"), "does not fit UINT8"),
        ("int32", echo([1, 0.5], "INT32"), "does not fit INT32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(serving, model, body, words):
    reply = fetch(serving, f"/v2/models/{model}/infer", body)
    assert reply.says(400, words), reply


def test_kserves_client(serving, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    command = [sys.executable, Path(__file__).with_name("kserve_rest_calls.py")]
    subprocess.run(
        [*command, f"http://{serving.http_address}"], check=True, timeout=PATIENCE_SECONDS
    )


@pytest.mark.parametrize("mode", ["--sync", "--async"])
def test_perf_analyzer(serving, tmp_path, mode):
    check_perf_analyzer(serving, "http", "means", tmp_path, mode)
