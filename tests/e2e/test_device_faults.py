"""A GPU that fills up, fails or hangs: the real server, on the pretend GPU of tests/fake_gpu."""

import io
import os
import signal
import subprocess

import numpy as np
import pytest
from grpc import StatusCode
from harness import (
    PATIENCE_SECONDS,
    Server,
    infer_request,
    outputs_of,
    program,
    refusal,
    save_model,
    wait_until,
)
from numpy.testing import assert_array_equal
from PIL import Image

FOCUS = {"focus": {}}
IMAGE = np.ones((8, 8, 1), np.float32)
MIB = 1 << 20


class Gpu:
    def __init__(self, folder):
        self.models = folder / "models"
        self._state = folder / "state"
        self.env = {"FAKE_GPU_STATE": str(self._state), "CUDA_VISIBLE_DEVICES": ""}
        graph = "(float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y) { y = Relu(x) }"
        save_model(self.models / "thumbnail.onnx", graph, "frames {} image {} max_batch_size: 8")

    def become(self, state):
        self._state.with_name("draft").write_text(str(state))
        self._state.with_name("draft").replace(self._state)

    def serve(self, *flags, **options):
        flags = ["--models", self.models, *flags]
        return Server(*flags, name="fake-gpu-server", env=self.env, **options)

    def run_together(self, server, frames):
        """Their calls, once all have waited for the device at the same time."""
        client = server.connect()
        self.become("hung")
        refused = server.metric("convlane_requests_total")
        calls = [client.call_model.future(infer_request("thumbnail", frame=f)) for f in frames]
        wait_until(
            lambda: (
                server.metric("convlane_requests_total")
                + server.metric("convlane_requests_in_flight")
                >= refused + len(frames)
            )
        )
        return calls


@pytest.fixture
def gpu(tmp_path):
    return Gpu(tmp_path)


def grey(level, side=16):
    return np.full((side, side, 3), level, np.uint8)


def assert_grey(call, level):
    assert_array_equal(outputs_of(call.result(PATIENCE_SECONDS))["image"], grey(level, 8))


def grow_batches(gpu, server):
    """Plans for larger batches are built only once there is a backlog."""

    def has_batched():
        calls = gpu.run_together(server, [grey(level) for level in range(24)])
        gpu.become("well")
        for level, call in enumerate(calls):
            assert_grey(call, level)
        small = server.metric("convlane_batch_size_bucket", le="4")
        return server.metric("convlane_batch_size_count") > small

    wait_until(has_batched)


def test_bad_frames_fail_alone_and_each_reply_is_its_own(gpu):
    file = io.BytesIO()
    Image.effect_noise((200, 200), 50).save(file, "JPEG")
    cut_short, too_large = file.getvalue()[:-2000], grey(9, 2048)
    with gpu.serve() as server:
        grow_batches(gpu, server)
        frames = [grey(level, 8 + level) for level in range(24)]
        frames[9], frames[14] = cut_short, too_large
        calls = gpu.run_together(server, frames)
        gpu.become(8 * MIB)
        assert calls[9].code() == StatusCode.INVALID_ARGUMENT
        assert calls[14].code() == StatusCode.RESOURCE_EXHAUSTED
        for level in set(range(24)) - {9, 14}:
            assert_grey(calls[level], level)


def test_frames_that_fit_only_one_at_a_time_take_turns(gpu):
    with gpu.serve("--gpu-lanes=1") as server:
        grow_batches(gpu, server)
        calls = gpu.run_together(server, [grey(level, 1024) for level in range(8)])
        gpu.become(5 * MIB)
        for level, call in enumerate(calls):
            assert_grey(call, level)


def test_a_full_gpu_fails_only_what_does_not_fit(gpu):
    with gpu.serve() as server:
        client = server.connect()
        grow_batches(gpu, server)
        gpu.become(1)  # Another process has taken all that was free.
        error = refusal(client.run, IMAGE, FOCUS)
        assert (error.code(), error.details()) == (StatusCode.RESOURCE_EXHAUSTED, "out of memory")

        # The plans for batches have been given up for it in vain, and cannot be built again.
        calls = gpu.run_together(server, [grey(level) for level in range(24)])
        gpu.become("well")
        for level, call in enumerate(calls):
            assert_grey(call, level)
        assert client.is_serving()
        gpu.become(MIB)
        assert client.run(IMAGE, FOCUS).shape == (4, 4, 4)


def test_a_load_that_does_not_fit_fails_alone_and_is_tried_again(gpu):
    gpu.become(4 * MIB)
    with gpu.serve("--reload-interval=0.02") as server:
        client = server.connect()
        save_model(
            gpu.models / "large.onnx", "(float[1000000] x) => (float[1000000] y) { y = Neg(x) }"
        )
        wait_until(lambda: "out of memory" in client.ask("RepositoryIndex").models[0].reason)
        assert_array_equal(client.infer("thumbnail", frame=grey(7))["image"], grey(7, 8))
        gpu.become(16 * MIB)
        wait_until(lambda: client.ask("ModelReady", name="large").ready)


def test_idle_plans_of_operations_give_way_to_frames(gpu):
    gpu.become(8 * MIB)
    with gpu.serve() as server:
        client = server.connect()
        client.run(np.ones((900, 1000, 1), np.float32), FOCUS)
        assert_array_equal(client.infer("thumbnail", frame=grey(7, 1024))["image"], grey(7, 8))


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
@pytest.mark.parametrize(("state", "words"), [("failed", "illegal address"), ("hung", "hangs")])
def test_a_gpu_that_fails_or_hangs_ends_the_server(gpu, state, words, busy):
    with gpu.serve(f"--hang-timeout={2 if state == 'hung' else 3600}", exit_code=1) as server:
        client = server.connect()
        health = client.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        assert next(health) == b"\x08\x01"  # SERVING
        gpu.become(state)
        frames = [infer_request("thumbnail", frame=grey(1))] if busy else []
        calls = [client.call_model.future(frame) for frame in frames]
        assert next(health) == b"\x08\x02"  # NOT_SERVING
        assert all(call.code() == StatusCode.UNAVAILABLE for call in calls)
        assert server.process.wait(PATIENCE_SECONDS) == 1
        assert words in server.log()


def test_sigterm_is_not_held_past_the_grace_by_a_stuck_batch(gpu):
    with gpu.serve("--grace=1", "--hang-timeout=3600") as server:
        [call] = gpu.run_together(server, [grey(1)])
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE_SECONDS) == 0
        assert call.code() != StatusCode.OK


def test_a_gpu_that_fails_during_the_drain_delay_ends_the_server(gpu):
    with gpu.serve("--drain-delay=3600", exit_code=1) as server:
        client = server.connect()
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not client.is_serving())
        gpu.become("failed")
        assert server.process.wait(PATIENCE_SECONDS) == 1


def test_sigterm_while_models_load_is_a_clean_exit(gpu):
    gpu.become("hung")
    (gpu.models / "broken.onnx").write_text("its refusal shows that loading has begun")
    command = [program("fake-gpu-server"), "--models", gpu.models, "--grace=3600"]
    with subprocess.Popen(command, env=os.environ | gpu.env, stderr=subprocess.PIPE) as process:
        assert any(b"broken" in line for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE_SECONDS) == 0


def test_a_gpu_that_hangs_while_models_load_ends_the_server(gpu):
    gpu.become("hung")
    command = [program("fake-gpu-server"), "--models", gpu.models, "--hang-timeout=1"]
    ended = subprocess.run(
        command, env=os.environ | gpu.env, capture_output=True, timeout=PATIENCE_SECONDS
    )
    assert ended.returncode == 1
    assert b"the device hangs" in ended.stderr


def test_a_request_expires_by_its_timeout_parameter(gpu):
    message = infer_request("thumbnail", frame=grey(1))
    message.parameters["timeout"].int64_param = 1
    with gpu.serve() as server:
        error = refusal(server.connect().call_model, message)
        assert error.code() == StatusCode.DEADLINE_EXCEEDED


def test_a_progressive_jpeg_is_admitted_with_its_coefficients(gpu):
    def jpeg(**options):
        file = io.BytesIO()
        Image.fromarray(grey(7, side=1000)).save(file, "JPEG", **options)
        return file.getvalue()

    with gpu.serve("--max-admitted=8MiB") as server:
        client = server.connect()
        assert_array_equal(client.infer("thumbnail", frame=jpeg())["image"], grey(7, 8))
        error = refusal(client.infer, "thumbnail", frame=jpeg(progressive=True))
        assert "--max-admitted" in error.details()


def test_requests_outlive_the_unloading_of_their_model(gpu):
    with gpu.serve("--model-control") as server:
        client = server.connect()
        calls = gpu.run_together(server, [grey(level) for level in range(24)])
        client.ask("RepositoryModelUnload", model_name="thumbnail")
        assert "unloaded" in refusal(client.infer, "thumbnail", frame=grey(1)).details()
        gpu.become("well")
        for level, call in enumerate(calls):
            assert_grey(call, level)
