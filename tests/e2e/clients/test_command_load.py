import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import grpc
import pytest
from harness import Server
from PIL import Image
from tritonclient.grpc import service_pb2, service_pb2_grpc

both_kinds = pytest.mark.parametrize("kind", [[], ["--stream"]], ids=["unary", "stream"])


@pytest.fixture
def load(command):
    def load(*flags, status=0):
        command("load", *flags, "-d", 0.5, "--warmup", 0, "--json", "load.json", status=status)
        return json.loads(Path("load.json").read_text())

    return load


@both_kinds
@pytest.mark.parametrize("subject", [["boxes"], ["--op", "maxpool --kernel 3", "--op", "focus"]])
def test_open_loop_sends_every_frame(load, kind, subject):
    (run,) = load(*subject, *kind, "--size", "64x48", "--cameras", 3, "--fps", 20)["runs"]
    assert (run["sent"], run["answered"], run["errors"]) == (30, 30, {})
    assert 0 < run["server_mean_ms"]["compute"] < run["latency_ms"]["mean"]


def test_sweep_and_chart(load):
    Image.new("RGB", (40, 30)).save("in.png")
    report = load("colours", "-i", "in.png", "--send", "pixels", "-c", "1,3", "--svg", "load.svg")
    assert report["payload"] == "frame UINT8 [30, 40, 3]"
    assert [run["concurrency"] for run in report["runs"]] == [1, 3]
    assert len(ElementTree.parse("load.svg").findall("{*}circle")) == 6


def test_search_and_objectives(load):
    flags = ["colours", "--send", "jpeg", "--size", "64x64", "--search", "--max-cameras", 2]
    assert load(*flags, "--max-p99", 60000)["most_cameras"] == 2
    report = load(*flags, "--max-p99", 0.001, status=3)
    assert report["most_cameras"] == 0 and "p99" in report["runs"][0]["misses"][0]


def test_a_mistake_is_reported_before_the_run(command):
    assert "33" in command("load", "--op", "maxpool --kernel 33", status=1)
    assert "--shape x=" in command("load", "negative", "--send", "tensor", status=1)
    assert "--cameras" in command("load", "boxes", "--fps", 5, status=2)


class OtherServer(service_pb2_grpc.GRPCInferenceServiceServicer):
    """Has none of convlane's or Triton's extensions. `behave` gets each frame's number, from 1."""

    def __init__(self, behave):
        self.behave, self.count, self.lock = behave, -1, threading.Lock()

    def ModelMetadata(self, request, context):
        return service_pb2.ModelMetadataResponse(
            inputs=[{"name": "x", "datatype": "FP64", "shape": [-1, 5]}]
        )

    def ModelConfig(self, request, context):
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "")

    def ModelInfer(self, request, context):
        assert len(request.raw_input_contents[0]) == 40 and not request.parameters
        with self.lock:
            self.count += 1  # The first call is the tester's trial.
            if self.count:
                self.behave(self.count, context)
        return service_pb2.ModelInferResponse(id=request.id, outputs=[{"name": "typed"}])

    def ModelStreamInfer(self, requests, context):
        for request in requests:
            yield service_pb2.ModelStreamInferResponse(
                infer_response=self.ModelInfer(request, context)
            )


@pytest.fixture
def load_other(load):
    server = grpc.server(ThreadPoolExecutor(32))

    def load_other(behave, *flags, status=0):
        service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(OtherServer(behave), server)
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        return load("any", "-s", address, "--cameras", 1, "--fps", 40, *flags, status=status)[
            "runs"
        ][0]

    yield load_other
    server.stop(0)


@both_kinds
def test_a_stall_shows_in_every_frame_that_it_delays(load_other, kind):
    run = load_other(lambda frame, context: time.sleep(frame == 1), *kind)
    assert run["answered"] == 20
    assert run["latency_ms"]["p50"] > 500
    assert run["frames_per_second"] == 0


def test_a_live_camera_keeps_no_backlog(load):
    flags = ["--stream", "--newest-wins", "--cameras", 1, "--fps", 20000, "--size", "1920x1080"]
    with Server("--backend=cpu") as server:
        (run,) = load("--op", "focus", *flags, "-s", server.address)["runs"]
        assert server.metric("convlane_requests_total") < run["sent"] / 2
    assert run["answered"] > 0
    assert run["answered"] + run["dropped"] == run["sent"] == 10000


@both_kinds
def test_errors_are_counted_by_status_and_the_run_goes_on(load_other, kind):
    def refuse_one(frame, context):
        if frame == 2:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "full")

    run = load_other(refuse_one, *kind, "--max-loss", 0, status=3)
    error = run["errors"]["RESOURCE_EXHAUSTED"]
    assert error["first_message"] == "full"
    assert run["answered"] + error["count"] == run["sent"] == 20


@both_kinds
def test_a_server_that_never_answers_times_out(load_other, kind):
    release = threading.Event()
    try:
        run = load_other(lambda frame, context: release.wait(), *kind, "--timeout", 1.5, status=3)
    finally:
        release.set()
    assert run["errors"]["DEADLINE_EXCEEDED"]["count"] == 20
