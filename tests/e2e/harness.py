"""Starts real servers, and talks to them in their own messages."""

import importlib.util
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import onnx
import pytest
from google.protobuf import descriptor_pb2, message_factory

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("CONVLANE_SHARED", ROOT.parent / "shared"))
UNLIMITED = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Only so that a fault fails a test instead of hanging it.
PATIENCE_SECONDS = 120


def program(name):
    path = shutil.which(name)
    if path is None:
        pytest.fail(f"{name} is not on PATH; run the tests with ./dev test")
    return path


def _generate_messages():
    with tempfile.TemporaryDirectory() as folder:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}"]
        outputs = [f"--python_out={folder}", f"-o{folder}/all"]
        subprocess.run([*protoc, *outputs, "operations.proto", "inference.proto"], check=True)
        spec = importlib.util.spec_from_file_location("pb", Path(folder, "operations_pb2.py"))
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        # In a pool of their own, since tritonclient has the same names.
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "all").read_bytes()).file
        return module, message_factory.GetMessages(files)


pb, MESSAGES = _generate_messages()
InferRequest = MESSAGES["inference.ModelInferRequest"]
InferResponse = MESSAGES["inference.ModelInferResponse"]
INFERENCE = "/inference.GRPCInferenceService"
DATATYPES = {"FP32": np.float32, "UINT8": np.uint8, "INT32": np.int32, "BOOL": np.bool_}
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


def infer_request(model, **inputs):
    """A ModelInferRequest. Each input is an array, or a picture file's bytes."""
    message = InferRequest(model_name=model)
    for name, value in inputs.items():
        x = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        datatype = next(key for key, dtype in DATATYPES.items() if dtype == x.dtype)
        message.inputs.add(name=name, datatype=datatype, shape=x.shape)
        message.raw_input_contents.append(x.tobytes())
    return message


def outputs_of(response):
    """A ModelInferResponse's arrays by name. BYTES are left as they came."""
    return {
        output.name: data
        if output.datatype == "BYTES"
        else np.frombuffer(data, DATATYPES[output.datatype]).reshape(output.shape)
        for output, data in zip(response.outputs, response.raw_output_contents, strict=True)
    }


def save_model(path, graph, settings=None, **constants):
    """From ONNX's text syntax. The file appears whole, as the server may be watching."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}')
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(value), name))
    path.parent.mkdir(parents=True, exist_ok=True)
    if settings is not None:
        path.with_suffix(".pbtxt").write_text(settings)
    path.with_name(".draft").write_bytes(model.SerializeToString())
    path.with_name(".draft").replace(path)


def open_socket(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)))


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
        self.call_model = self.channel.unary_unary(
            f"{INFERENCE}/ModelInfer", InferRequest.SerializeToString, InferResponse.FromString
        )

    def infer(self, model, **inputs):
        return outputs_of(self.call_model(infer_request(model, **inputs), PATIENCE_SECONDS))

    def ask(self, method, **fields):
        """One of the Open Inference Protocol's calls about the server and its models."""
        message = MESSAGES[f"inference.{method}Request"](**fields)
        reply = self.channel.unary_unary(f"{INFERENCE}/{method}")(
            message.SerializeToString(), PATIENCE_SECONDS
        )
        return MESSAGES[f"inference.{method}Response"].FromString(reply)

    def run(self, x, *operations, **fields):
        return array(self.call(request(x, *operations, **fields), PATIENCE_SECONDS).output)

    def is_serving(self):
        check = self.channel.unary_unary("/grpc.health.v1.Health/Check")
        return check(b"", PATIENCE_SECONDS) == b"\x08\x01"  # status: SERVING


class Server:
    """convlane-server on free loopback ports. Leaving the `with` block checks that it drains."""

    def __init__(self, *flags, env=None, name="convlane-server", exit_code=0):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [program(name), "--port=0", "--metrics-port=0", *map(str, flags)],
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
        self.http_address = fields.get("http")
        self.backend = fields["backend"]
        self._clients = []
        self._exit_code = exit_code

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
        if error is not None or code != self._exit_code:
            print(self.log()[-20_000:])
        assert error is not None or code == self._exit_code, f"the server exited with {code}"

    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def memory(self, field="VmRSS"):
        """In bytes, from /proc/PID/status."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) << 10

    def connect(self, address=None, **options):
        self._clients.append(Client(address or self.address, **options))
        return self._clients[-1]

    def scrape(self):
        with NO_PROXY.open(f"http://{self.metrics_address}/metrics") as reply:
            return reply.read().decode()

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        samples = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.scrape(), re.MULTILINE)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for found, value in samples if all(w in found for w in wanted))
