"""Starts real servers, and talks to their operations API."""

import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("CONVLANE_SHARED", ROOT.parent / "shared"))
UNLIMITED = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
# Only so that a fault fails a test instead of hanging it.
PATIENCE_SECONDS = 120


def program(name):
    path = shutil.which(name)
    if path is None:
        pytest.fail(f"{name} is not on PATH; run the tests with ./dev test")
    return path


def _generate_messages():
    with tempfile.TemporaryDirectory() as folder:
        protoc = [sys.executable, "-m", "grpc_tools.protoc"]
        subprocess.run(
            [*protoc, f"-I{ROOT / 'proto'}", f"--python_out={folder}", "operations.proto"],
            check=True,
        )
        spec = importlib.util.spec_from_file_location("pb", Path(folder, "operations_pb2.py"))
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


pb = _generate_messages()
DTYPES = {
    np.dtype(np.float32): pb.DATA_TYPE_FP32,
    np.dtype(np.float16): pb.DATA_TYPE_FP16,
    np.dtype(np.uint8): pb.DATA_TYPE_UINT8,
    np.dtype(np.uint16): pb.DATA_TYPE_UINT16,
}


def tensor(array):
    return pb.Tensor(dtype=DTYPES[array.dtype], shape=array.shape, data=array.tobytes())


def array(message):
    dtype = next(key for key, value in DTYPES.items() if value == message.dtype)
    return np.frombuffer(message.data, dtype).reshape(message.shape)


def request(x, *operations, **fields):
    """A RunRequest. Each operation is a dict, as in {"max_pool": {"kernel": [3]}}."""
    x = tensor(x) if isinstance(x, np.ndarray) else x
    return pb.RunRequest(input=x, operations=operations, **fields)


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


class Client:
    """A connection of its own."""

    def __init__(self, address, credentials=None, options=()):
        options = [*UNLIMITED, *options]
        if credentials is None:
            self.channel = grpc.insecure_channel(address, options)
        else:
            self.channel = grpc.secure_channel(address, credentials, options)
        service = "/convlane.v1.Operations"
        write = pb.RunRequest.SerializeToString
        self.call = self.channel.unary_unary(f"{service}/Run", write, pb.RunResponse.FromString)
        self.call_raw = self.channel.unary_unary(f"{service}/Run", None, pb.RunResponse.FromString)
        self.stream = self.channel.stream_stream(
            f"{service}/RunStream", write, pb.RunStreamResponse.FromString
        )

    def run(self, x, *operations, **fields):
        return array(self.call(request(x, *operations, **fields), PATIENCE_SECONDS).output)

    def is_serving(self):
        check = self.channel.unary_unary("/grpc.health.v1.Health/Check")
        return check(b"", PATIENCE_SECONDS) == b"\x08\x01"  # status: SERVING


class Server:
    """convlane-server on free loopback ports. Leaving the `with` block checks that it drains."""

    def __init__(self, *flags, env=None):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [program("convlane-server"), "--port=0", "--metrics-port=0", *map(str, flags)],
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | (env or {}),
        )
        self.line = self.process.stdout.readline()
        fields = dict(re.findall(r"(\w+)=(\S+)", self.line))
        assert "grpc" in fields, f"the server did not start:\n{self.log()}"
        self.address = fields["grpc"]
        self.metrics_address = fields["metrics"]
        self.backend = fields["backend"]
        self._clients = []

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        for client in self._clients:
            client.channel.close()
        self.process.send_signal(signal.SIGTERM)
        try:
            code = self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()
            self.process.stdout.close()
        print(self.log())
        assert error is not None or code == 0, f"the server exited with {code}"

    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode()

    def connect(self, address=None, **options):
        self._clients.append(Client(address or self.address, **options))
        return self._clients[-1]

    def scrape(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.metrics_address}/metrics") as reply:
            return reply.read().decode()

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        samples = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.scrape(), re.MULTILINE)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for found, value in samples if all(w in found for w in wanted))
