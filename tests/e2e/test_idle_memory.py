"""An idle server returns the memory of its busiest moment."""

import os
import subprocess

import numpy as np
import pytest
from harness import Server, program, request, save_model, wait_until

MIB = 1 << 20
ALLOWED = 200 * MIB


@pytest.fixture(autouse=True)
def needs_glibcs_malloc():
    env = os.environ | {"ASAN_OPTIONS": "help=1", "TSAN_OPTIONS": "help=1"}
    output = subprocess.run([program("convlane-server"), "--version"], env=env, capture_output=True)
    if b"Sanitizer" in output.stderr:
        pytest.skip("a sanitizer has its own allocator")


def test_after_a_burst():
    with Server("--backend=cpu") as server:
        clients, before = [server.connect() for _ in range(4)], server.memory()
        frame = np.ones((1080, 1920, 3), np.uint8)
        message = request(frame, {"max_pool": {"kernel": [9]}}).SerializeToString()
        while server.memory("VmHWM") < before + 1.5 * ALLOWED:
            for call in [client.call_raw.future(message) for client in clients * 25]:
                call.exception()
        wait_until(lambda: server.memory() < before + ALLOWED)


def test_after_plans_for_many_sizes(tmp_path):
    graph = "(float[1, 1, H, W] x) => (float[1, 1, 1, 1] y) { wide = Conv(x, w)"
    graph += " pooled = MaxPool<kernel_shape = [2, 2]>(wide) y = ReduceMax(pooled) }"
    save_model(tmp_path / "m.onnx", graph, w=np.ones((64, 1, 1, 1)))
    with Server("--backend=cpu", "--models", tmp_path, "--plan-cache=1GiB") as server:
        client, before = server.connect(), server.memory()
        for side in range(300, 310):
            assert client.infer("m", x=np.ones((1, 1, side, side), np.float32))["y"] == 1
        assert server.memory() > before + ALLOWED
        wait_until(lambda: server.memory() < before + ALLOWED)
        assert client.infer("m", x=np.ones((1, 1, 300, 300), np.float32))["y"] == 1


def test_after_models_are_removed(tmp_path):
    graph = "(float[1, 1024] x) => (float[1, 1024] y) { y = MatMul(x, w) }"
    save_model(tmp_path / ".blob", graph, w=np.ones((1024, 1024)))
    with Server("--backend=cpu", "--models", tmp_path, "--reload-interval=0.05") as server:
        client, before = server.connect(), server.memory()
        links = [tmp_path / f"m{i:02}.onnx" for i in range(80)]
        for link in links:
            link.symlink_to(".blob")
        wait_until(lambda: len(client.ask("RepositoryIndex", ready=True).models) == len(links))
        assert server.memory() > before + ALLOWED
        for link in links[:-1]:  # The last lies above the others in the heap.
            link.unlink()
        wait_until(lambda: server.memory() < before + ALLOWED)
