"""The Open Inference Protocol, through the clients that Triton's and KServe's users have."""

import io
import queue
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from analyzer import check_perf_analyzer
from harness import PATIENCE_SECONDS, Server, program, refusal, save_model
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

MEANS = """(float[N, 3, 2, 2] x) => (float[N, 3] y) {
    pooled = GlobalAveragePool(x)
    y = Flatten(pooled)
}"""
PAIR = """(float[2] a, int64[2] b) => (float[2] total, float[2] difference) {
    c = Cast<to = 1>(b)
    total = Add(a, c)
    difference = Sub(a, c)
}"""
METADATA = "{'names': {0: 'red'}, 'dynamic': True}"
X = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save_model(root / "pair.onnx", PAIR)
    save_model(root / "broken.onnx", "(float[2, 2] x) => (float y) { y = Det(x) }")
    save_model(root / "colours.onnx", MEANS)
    (root / "colours.pbtxt").write_text('frames {} classify {} labels: ["red", "green", "blue"]')
    for version in "13":
        save_model(root / "means" / version / "model.onnx", MEANS)
    (root / "means/labels.txt").write_text("red\ngreen\nblue\n")
    (root / "means/config.pbtxt").write_text(f"""
        platform: "onnxruntime_onnx"
        max_batch_size: 8
        version_policy {{ all {{}} }}
        input [ {{ name: "x", data_type: TYPE_FP32, format: FORMAT_NCHW, dims: [3, 2, 2] }} ]
        output [ {{ name: "y", data_type: TYPE_FP32, dims: [3], label_filename: "labels.txt" }} ]
        parameters {{ key: "metadata" value {{ string_value: "{METADATA}" }} }}
    """)
    return root


@pytest.fixture(scope="module")
def serving(folder):
    with Server("--models", folder) as running:
        yield running


@pytest.fixture
def tritonclient(serving):
    with triton.InferenceServerClient(serving.address) as connected:
        yield connected


def inputs(**arrays):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


def failure(call, *arguments, **options):
    with pytest.raises(InferenceServerException) as caught:
        call(*arguments, **options)
    return caught.value.status().removeprefix("StatusCode."), caught.value.message()


def test_health_and_index(serving, tritonclient):
    assert "models=4/5" in serving.line
    assert tritonclient.is_server_live()
    assert tritonclient.is_server_ready()
    assert tritonclient.is_model_ready("means", "1")
    for name, version in (("means", "2"), ("broken", ""), ("absent", "")):
        assert not tritonclient.is_model_ready(name, version)
    assert {"classification", "statistics"} <= {*tritonclient.get_server_metadata().extensions}

    index = {(m.name, m.version): m for m in tritonclient.get_model_repository_index().models}
    assert index["means", "3"].state == "READY"
    assert index["broken", "1"].state == "UNAVAILABLE"
    assert "Det" in index["broken", "1"].reason


def test_metadata_has_the_batch_axis_and_config_has_not(tritonclient):
    metadata = tritonclient.get_model_metadata("means", as_json=True)
    assert metadata["versions"] == ["1", "3"]
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": ["-1", "3", "2", "2"]}]

    config = tritonclient.get_model_config("means", as_json=True)["config"]
    assert config["max_batch_size"] == 8
    assert config["input"] == [
        {"name": "x", "data_type": "TYPE_FP32", "format": "FORMAT_NCHW", "dims": ["3", "2", "2"]}
    ]
    assert config["output"][0]["dims"] == ["3"]
    assert config["parameters"]["metadata"]["string_value"] == METADATA

    unbatched = tritonclient.get_model_config("pair").config
    assert (unbatched.max_batch_size, unbatched.input[1].dims) == (0, [2])


def test_infer(tritonclient, backend):
    parameters = {"backend": backend, "timing": True}
    result = tritonclient.infer(
        "means", inputs(x=X), request_id="a", priority=2, timeout=10**9, parameters=parameters
    )
    assert_allclose(result.as_numpy("y"), X.mean(axis=(2, 3)))
    reply = result.get_response()
    assert (reply.id, reply.model_name, reply.model_version) == ("a", "means", "3")
    assert reply.parameters["backend"].string_param == backend
    assert reply.parameters["total_us"].int64_param > reply.parameters["compute_us"].int64_param


def test_inputs_in_any_order_and_chosen_outputs(tritonclient):
    given = inputs(b=np.array([1, 2]), a=np.float32([10, 20]))
    wanted = [triton.InferRequestedOutput("difference")]
    result = tritonclient.infer("pair", given, outputs=wanted, compression_algorithm="gzip")
    assert_array_equal(result.as_numpy("difference"), [9, 18])
    assert result.as_numpy("total") is None


def test_classification(tritonclient):
    wanted = [triton.InferRequestedOutput("y", class_count=2)]
    best = tritonclient.infer("means", inputs(x=X[:1]), outputs=wanted).as_numpy("y")
    assert best.tolist() == [[b"9.500000:2:blue", b"5.500000:1:green"]]


def test_an_encoded_picture(tritonclient):
    file = io.BytesIO()
    Image.new("RGB", (40, 30), (10, 20, 40)).save(file, "PNG")
    result = tritonclient.infer("colours", inputs(frame=np.array([file.getvalue()], object)))
    assert result.as_numpy("labels").tolist() == [[b"blue", b"green", b"red"]]


def test_concurrent_callers_get_their_own_results(serving, backend):
    def call(seed):
        with triton.InferenceServerClient(serving.address) as connected:
            for x in np.random.default_rng(seed).random((25, 1 + seed % 2, 3, 2, 2), np.float32):
                result = connected.infer("means", inputs(x=x), parameters={"backend": backend})
                assert_allclose(result.as_numpy("y"), x.mean(axis=(2, 3)), rtol=1e-6)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(call, range(8)))


@pytest.mark.parametrize(
    ("model", "given", "options", "code", "text"),
    [
        ("absent", {"x": X}, {}, "NOT_FOUND", "Request for unknown model"),
        ("../means", {"x": X}, {}, "NOT_FOUND", "Request for unknown model"),
        ("é" * 30_000, {"x": X}, {}, "NOT_FOUND", "Request for unknown model"),
        ("means", {"x": X}, {"model_version": "2"}, "NOT_FOUND", "2"),
        ("broken", {"x": X}, {}, "UNAVAILABLE", "Det"),
        ("means", {"z": X}, {}, "INVALID_ARGUMENT", "x"),
        ("means", {"x": X.astype(np.float16)}, {}, "INVALID_ARGUMENT", "FP32"),
        ("means", {"x": X[:, :2]}, {}, "INVALID_ARGUMENT", "[2, 2, 2, 2]"),
        ("means", {"x": X.repeat(5, 0)}, {}, "INVALID_ARGUMENT", "8"),
        ("means", {"x": X}, {"parameters": {"timing": "often"}}, "INVALID_ARGUMENT", "timing"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_refusals(tritonclient, model, given, options, code, text):
    status, message = failure(tritonclient.infer, model, inputs(**given), **options)
    assert status == code
    assert text in message


def test_shared_memory_is_off_by_default(tritonclient):
    shared = triton.InferInput("x", X.shape, "FP32").set_shared_memory("region", X.nbytes)
    status, message = failure(tritonclient.infer, "means", [shared])
    assert status == "UNIMPLEMENTED"
    assert "--shared-memory" in message
    assert "system_shared_memory" not in tritonclient.get_server_metadata().extensions
    assert failure(tritonclient.get_system_shared_memory_status)[0] == "UNIMPLEMENTED"


@pytest.mark.parametrize(
    ("datatype", "contents", "raw", "text"),
    [
        ("FP32", {"int_contents": [0] * 12}, [], "fp32_contents"),
        ("FP32", {"fp32_contents": [0] * 11}, [], "44"),
        ("FP32", {"fp32_contents": [0] * 12}, [bytes(48)], "only one"),
        ("FP32", {}, [bytes(48)] * 2, "2 entries; expected 1"),
        ("UINT8", {"uint_contents": [256] * 12}, [], "256 does not fit"),
        ("FP16", {}, [], "raw_input_contents"),
    ],
)
def test_contents_that_do_not_add_up(serving, datatype, contents, raw, text):
    tensor = {"name": "x", "datatype": datatype, "shape": [1, 3, 2, 2], "contents": contents}
    message = service_pb2.ModelInferRequest(
        model_name="means", inputs=[tensor], raw_input_contents=raw
    )
    error = refusal(
        service_pb2_grpc.GRPCInferenceServiceStub(serving.connect().channel).ModelInfer, message
    )
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert text in error.details()


def test_a_stream_answers_each_request_once_and_in_order(tritonclient):
    answers = queue.Queue()
    tritonclient.start_stream(lambda result, error: answers.put(error or result))
    for index in range(100):
        model = "absent" if index == 50 else "means"
        tritonclient.async_stream_infer(model, inputs(x=X + index), request_id=str(index))
    tritonclient.stop_stream()

    assert answers.qsize() == 100
    for index, answer in enumerate(answers.queue):
        if index == 50:
            assert "unknown model" in answer.message()
            continue
        assert answer.get_response().id == str(index)
        assert answer.get_response().parameters["triton_final_response"].bool_param
        assert_allclose(answer.as_numpy("y"), (X + index).mean(axis=(2, 3)))


def test_triton_grpc_error_ends_the_stream(tritonclient):
    answers = queue.Queue()
    headers = {"triton_grpc_error": "true"}
    tritonclient.start_stream(lambda result, error: answers.put(error), headers=headers)
    tritonclient.async_stream_infer("absent", inputs(x=X))
    assert answers.get(timeout=PATIENCE_SECONDS).status() == "StatusCode.NOT_FOUND"


def test_statistics_and_tritons_metrics(serving, tritonclient):
    for _ in range(3):
        tritonclient.infer("means", inputs(x=X), model_version="1")
    failure(tritonclient.infer, "means", inputs(z=X), model_version="1")
    failure(tritonclient.infer, "chosen-by-a-client", inputs(x=X))

    [found] = tritonclient.get_inference_statistics("means", "1").model_stats
    stages = found.inference_stats
    assert (found.inference_count, found.execution_count) == (6, 3)
    assert (stages.success.count, stages.queue.count, stages.fail.count) == (3, 3, 1)
    assert stages.success.ns > stages.compute_infer.ns > 0
    assert len(tritonclient.get_inference_statistics().model_stats) == 4

    labels = {"model": "means", "version": "1"}
    assert serving.metric("nv_inference_request_success", **labels) == 3
    assert serving.metric("nv_inference_request_failure", **labels, reason="OTHER") == 1
    assert serving.metric("nv_inference_count", **labels) == 6
    assert 'nv_inference_pending_request_count{model="means",version="1"} 0\n' in serving.scrape()
    assert "chosen-by-a-client" not in serving.scrape()


def test_model_control_is_off_by_default(tritonclient):
    for call in (tritonclient.load_model, tritonclient.unload_model):
        assert "--model-control" in failure(call, "pair")[1]
    assert tritonclient.is_model_ready("pair")


def test_model_control(tmp_path):
    with (
        Server("--models", tmp_path, "--model-control", "--reload-interval=0") as serving,
        triton.InferenceServerClient(serving.address) as connected,
    ):
        save_model(tmp_path / "late.onnx", MEANS)
        assert not connected.is_model_ready("late")
        connected.load_model("late")
        assert connected.infer("late", inputs(x=X)).as_numpy("y").shape == (2, 3)
        assert failure(connected.load_model, "late", config="{}")[0] == "UNIMPLEMENTED"
        assert failure(connected.load_model, "../late")[0] == "NOT_FOUND"
        connected.unload_model("late")
        assert not connected.is_model_ready("late")


def test_odd_names_stay_text_in_the_log_and_in_labels(tmp_path):
    name = 'a"b\\c{d}%s é'
    save_model(tmp_path / f"{name}.onnx", MEANS)
    save_model(tmp_path / "forged\nERROR.onnx", MEANS)
    save_model(tmp_path / "linked.onnx", MEANS)
    (tmp_path / "linked.pbtxt").symlink_to("\x1b[2J\nERROR")
    (tmp_path / "ignoring").mkdir()
    save_model(tmp_path / "ignoring/model.onnx", MEANS)
    (tmp_path / "ignoring/config.pbtxt").write_text(r'name: "\033[2J\nERROR"')
    with Server("--models", tmp_path) as server:
        client = server.connect()
        client.infer(name, x=X)
        assert r'nv_inference_count{model="a\"b\\c{d}%s é",version="1"} 2' in server.scrape()
        assert all(m.reason.isprintable() for m in client.ask("RepositoryIndex").models)
        assert name in server.log()
        for line in server.log().split("\n")[:-1]:
            assert line.isprintable()
            assert re.match(r"\d{4}-.*Z (INFO|WARNING|ERROR) ", line)


def test_series_stay_bounded_as_versions_come_and_go(tmp_path):
    save_model(tmp_path / "steady.onnx", MEANS)
    with Server("--models", tmp_path, "--model-control", "--reload-interval=0") as server:
        client = server.connect()
        client.infer("steady", x=X)
        lines = []
        for version in range(1, 41):
            save_model(tmp_path / f"m/{version}/model.onnx", MEANS)
            client.ask("RepositoryModelLoad", model_name="m")
            client.infer("m", x=X)
            refusal(client.infer, f"absent-{version}", x=X)
            lines.append(server.scrape().count("\n"))
        assert lines[-1] == lines[20]
        for labels in ({"model": "steady"}, {"version": "39"}, {"version": "40"}):
            assert server.metric("nv_inference_request_success", **labels) == 1


def test_check(folder):
    def check(name):
        command = [program("convlane-server"), "--check", folder / name]
        return subprocess.run(command, capture_output=True, text=True)

    good, bad = check("pair.onnx"), check("broken.onnx")
    assert (good.returncode, bad.returncode) == (0, 1)
    assert "difference" in good.stdout
    assert "Det" in bad.stderr


def test_kserve(serving):
    script = Path(__file__).with_name("kserve_calls.py")
    subprocess.run([sys.executable, script, serving.address], check=True, timeout=PATIENCE_SECONDS)


@pytest.mark.parametrize("mode", ["--sync", "--async", "--streaming"])
def test_perf_analyzer(serving, tmp_path, mode):
    check_perf_analyzer(serving, "grpc", "means", tmp_path, mode)
