"""--max-work bounds what a client chooses, and not the model that the operator chose."""

import re
import subprocess

import numpy as np
import pytest
from harness import Server, program, refusal, save_model

FIXED = "(float[N, 3, 64, 64] x) => (float[N, 3, 64, 64] y) { y = Relu(x) }"
OPEN = "(float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Relu(x) }"
NO_WORK = "--max-work=1e-6"


def ones(side, batch=1):
    return np.ones((batch, 3, side, side), np.float32)


def check(path, *flags):
    words = [program("convlane-server"), "--backend=cpu", "--check", path, *flags]
    return subprocess.check_output(words, text=True)


@pytest.mark.parametrize(
    "graph, settings",
    [(FIXED, "frames {} image {}"), (OPEN, "frames { width: 64 height: 64 } image {}")],
    ids=["in the file", "in the settings"],
)
def test_a_model_is_never_refused_at_its_own_size(tmp_path, graph, settings):
    save_model(tmp_path / "m.onnx", graph, settings)
    assert "can be served" in check(tmp_path / "m.onnx", NO_WORK)
    with Server("--backend=cpu", "--models", tmp_path, NO_WORK) as server:
        client = server.connect()
        assert client.infer("m", x=ones(64))["y"].all()
        assert client.infer("m", frame=np.ones((100, 100, 3), np.uint8))["image"].all()
        assert "--max-work" in refusal(client.infer, "m", x=ones(64, batch=2)).details()


def test_one_ordinary_picture_may_take_longer_where_sizes_are_open(tmp_path):
    save_model(tmp_path / "m.onnx", OPEN)
    with Server("--backend=cpu", "--models", tmp_path, NO_WORK) as server:
        details = refusal(server.connect().infer, "m", x=ones(800)).details()
    seconds = float(re.search(r"may take (\S+) s", details)[1])
    flag = f"--max-work={seconds / 3}"
    assert "sizes are open, so --max-work refuses" in check(tmp_path / "m.onnx", flag)
    with Server("--backend=cpu", "--models", tmp_path, flag) as server:
        client = server.connect()
        assert client.infer("m", x=ones(800))["y"].all()
        for more in (ones(1100), ones(800, batch=2)):
            assert "--max-work" in refusal(client.infer, "m", x=more).details()
