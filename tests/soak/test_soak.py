"""A moment of the soak: too short to judge memory, but every reply is checked."""

import pytest
import soak


@pytest.mark.parametrize("program", ["convlane-server", "fake-gpu-server"])
def test_mixed_requests_each_get_their_own_reply(program, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    soak.run(soak.parse_options(["--requests=3000", f"--program={program}"]))


def test_growth_is_noticed():
    assert soak.is_flat("filling", [(at / 100, 1000 + min(at, 20) * 50) for at in range(100)])
    assert not soak.is_flat("leaking", [(at / 100, 1000 + at * 2) for at in range(100)])
