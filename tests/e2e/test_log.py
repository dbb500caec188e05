"""Whatever becomes of the log's reader, the server serves, stops and logs again."""

import contextlib
import json
import os
import re
import resource
import signal
import subprocess

import numpy as np
import pytest
from harness import PATIENCE_SECONDS, Client, Server, program, save_model, wait_until

ADDER = "(float[1] x) => (float[1] y) { y = Add(x, k) }"
ZERO = np.zeros(1, np.float32)


@contextlib.contextmanager
def started(*flags, launcher=(), **options):
    """A launcher does what preexec_fn would, whose fork can abort in gRPC's handlers."""
    command = [program("convlane-server"), "--port=0", "--metrics-port=0", "--backend=cpu"]
    options = {"stdout": subprocess.PIPE, "text": True} | options
    with subprocess.Popen([*launcher, *command, *map(str, flags)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def connect(process):
    return Client(re.search(r"grpc=(\S+)", process.stdout.readline())[1])


def reload_with(client, folder, addend):
    """Which the server logs."""
    save_model(folder / "adder.onnx", ADDER, k=[addend])
    wait_until(lambda: client.infer("adder", x=ZERO)["y"] == addend)


def fill(pipe):
    filler = os.open(f"/proc/self/fd/{pipe}", os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(filler, b"\n")
    os.close(filler)


@pytest.mark.parametrize("blocking", [True, False])
def test_a_full_pipe_holds_up_nothing_and_loses_nothing(tmp_path, blocking):
    save_model(tmp_path / "adder.onnx", ADDER, k=[0])
    reader, writer = os.pipe()
    os.set_blocking(writer, blocking)
    with started("--models", tmp_path, "--reload-interval=0.05", stderr=writer) as process:
        client = connect(process)
        os.read(reader, 1 << 16)
        fill(writer)
        os.close(writer)
        for addend in (1, 2, 3):
            reload_with(client, tmp_path, addend)
        with open(reader) as log:
            assert "adder" in next(line for line in log if line.strip())
            process.terminate()
            assert "draining" in log.read()


def test_sigterm_ends_a_server_whose_pipes_are_full():
    reader, writer = os.pipe()
    fill(writer)
    with started("--grace=3600", stdout=writer, stderr=writer) as process:
        wait_until(lambda: "poller" in subprocess.getoutput(f"cat /proc/{process.pid}/task/*/comm"))
        process.terminate()
        assert process.wait(PATIENCE_SECONDS) == 0
    os.close(reader)
    os.close(writer)


def test_the_log_goes_on_after_a_failed_write_and_counts_the_loss(tmp_path):
    save_model(tmp_path / "adder.onnx", ADDER, k=[0])
    with Server("--backend=cpu", "--models", tmp_path, "--reload-interval=0.05") as server:
        client, pid = server.connect(), server.process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (len(server.log()) + 10, limits[1]))
        for addend in (1, 2, 3):
            reload_with(client, tmp_path, addend)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    assert re.search(
        r"^\S+Z ERROR .* entries lost: \d\n(.*\n)*\S+ INFO draining", server.log(), re.M
    )


def test_a_reader_that_has_gone_does_not_end_the_server(tmp_path):
    save_model(tmp_path / "adder.onnx", ADDER, k=[0])
    reader, writer = os.pipe()
    os.close(reader)
    with started("--models", tmp_path, stderr=writer) as process:
        assert connect(process).infer("adder", x=ZERO)["y"] == 0
    os.close(writer)


def test_no_socket_takes_the_place_of_a_closed_log():
    with started(launcher=["sh", "-c", 'exec "$@" 2>&-', "sh"]) as process:
        assert connect(process).is_serving()
        assert os.readlink(f"/proc/{process.pid}/fd/2") == "/dev/null"


@pytest.mark.parametrize("verbosity", ["NONE", "error"])
def test_grpcs_verbosity_hides_nothing(tmp_path, verbosity):
    options = {"stderr": subprocess.PIPE, "env": os.environ | {"GRPC_VERBOSITY": verbosity}}
    with started("--unix-socket", tmp_path / "absent/socket", **options) as process:
        assert "cannot listen" in process.communicate(timeout=PATIENCE_SECONDS)[1]
    with Server("--backend=cpu", env={"GRPC_VERBOSITY": verbosity}) as server:
        pass
    assert "draining" in server.log()


def test_the_level_hides_lesser_entries_but_not_the_ready_line():
    with started("--log-level=ERROR", "--log-format=json", stderr=subprocess.PIPE) as process:
        assert " jpeg=cpu " in json.loads(process.stderr.readline())["message"]
        process.terminate()
        assert process.stderr.read() == ""


def test_sighup_drains():
    # The tests themselves may run under nohup.
    with started(launcher=["env", "--default-signal=HUP"], stderr=subprocess.PIPE) as process:
        assert connect(process).is_serving()
        process.send_signal(signal.SIGHUP)
        assert "draining" in process.communicate(timeout=PATIENCE_SECONDS)[1]
        assert process.returncode == 0


def test_sighup_stays_ignored_under_nohup():
    with started(launcher=["env", "--ignore-signal=HUP"]) as process:
        assert connect(process).is_serving()
        with open(f"/proc/{process.pid}/status") as status:
            ignored = int(re.search(r"SigIgn:\s*(\w+)", status.read())[1], 16)
        assert ignored >> (signal.SIGHUP - 1) & 1
