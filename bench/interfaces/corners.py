"""Times every feature through every interface, each beside its floor and its peer.

It needs OpenCV and the Python client: pip install opencv-python-headless ./client/python
"""

import argparse
import asyncio
import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import convlane
import cv2
import grpc
import numpy as np
import onnxruntime
import tritonclient.grpc as triton
from convlane._wire import DTYPES, MESSAGES, datatype_of
from features import SIZES, Operations, operations, picture

# Milliseconds. `peer` is OpenCV or ONNX Runtime doing the same work in this process. `server` is a
# call's time within it, of which `compute` leaves out decoding and copies. `empty` and `grpcio`
# carry the same bytes, from C++ and from Python, to a server that does nothing. The command's time
# includes its start and its files. Streams and folders give the time of one frame.
COLUMNS = ["peer", "compute", "server", "empty", "C++"]
COLUMNS += ["grpcio", "Python", "asyncio", "tritonclient", "command"]
CORES = len(os.sched_getaffinity(0))
STREAMED_FRAMES = 8

Row = dict[str, float]


def output(*command: Any) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=-1, text=True).stdout


@contextlib.contextmanager
def serving(*command: Any) -> Iterator[str]:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            found = re.search(r"grpc=(\S+)", process.stdout.readline())
            yield found[1] if found else sys.exit(f"{command[0]} did not start")
        finally:
            process.terminate()


def session(model: bytes | Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Between runs.
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class Timer:
    def __init__(self, arguments: argparse.Namespace, address: str, scratch: Path) -> None:
        self.arguments = arguments
        self.address = address
        self.scratch = scratch
        self.python = convlane.Client(address)
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self.asyncio = convlane.AsyncClient(address)
        self.triton = triton.InferenceServerClient(address)

    def show(self, name: str, measure: Callable[[], Row]) -> None:
        if re.search(self.arguments.rows, name):
            row = measure()
            cells = [
                f"{row[column]:.{2 if row[column] < 10 else 1}f}" if column in row else ""
                for column in COLUMNS
            ]
            print(f"| {name:<44} |", *(f"{cell:>7} |" for cell in cells), flush=True)

    def wants(self, column: str) -> bool:
        return column in self.arguments.columns

    def time(self, calls: dict[str, Callable[[], Any]], frames: int = 1) -> Row:
        """The best of at least three calls, after one to warm up."""
        row = {}
        for column in filter(self.wants, calls):
            calls[column]()
            seconds: list[float] = []
            while len(seconds) < 3 or sum(seconds) < self.arguments.seconds:
                start = time.perf_counter()
                calls[column]()
                seconds.append(time.perf_counter() - start)
            row[column] = 1e3 * min(seconds) / frames
        return row

    def time_cpp(self, address: str, x: np.ndarray, *words: Any) -> Row:
        lines = output("client-timer", address, self.arguments.seconds, self.saved(x), *words)
        best = np.min(np.loadtxt(lines.splitlines()), axis=0)
        return dict(zip(["C++", "server", "compute"], best, strict=True))

    def time_floors(self, sent: np.ndarray, reply_bytes: int) -> Row:
        if not self.wants("empty") and not self.wants("grpcio"):
            return {}
        request = sent.tobytes()
        with (
            serving("empty-server", max(reply_bytes, 1)) as address,
            grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)]) as channel,
        ):
            row = self.time({"grpcio": partial(channel.unary_unary("/empty/Call"), request)})
            return row | {"empty": self.time_cpp(address, sent, "empty")["C++"]}

    def saved(self, x: np.ndarray) -> Path:
        np.save(self.scratch / "in.npy", x)
        return self.scratch / "in.npy"

    def command(self, *words: Any) -> Callable[[], str]:
        return partial(output, "convlane", *words, "--server", self.address)

    def both_pythons(
        self, method: str, *words: Any, **options: Any
    ) -> dict[str, Callable[[], Any]]:
        coroutine = partial(getattr(self.asyncio, method), *words, **options)
        return {
            "Python": partial(getattr(self.python, method), *words, **options),
            "asyncio": lambda: self.loop.run_until_complete(coroutine()),
        }

    def time_load(self, pixels: np.ndarray, row: Row, *words: Any) -> Row:
        """Adds the command's stream, which has one frame in flight."""
        if not self.wants("command"):
            return row
        report = self.scratch / "report.json"
        seconds = max(self.arguments.seconds, 5e-3 * max(row.values(), default=200))
        flags = ["--stream", "--warmup", 0, "--duration", seconds, "--json", report]
        self.command("load", *words, "--input", self.saved(pixels), *flags)()
        return row | {"command": json.loads(report.read_text())["runs"][0]["latency_ms"]["p50"]}

    def time_operations(self, chain: Operations, pixels: np.ndarray) -> Row:
        x = np.ascontiguousarray(chain.prepare(pixels), chain.dtype)
        messages = [step.message for step in chain.steps]
        calls = self.both_pythons("run", x, *messages, result_type=chain.result_type)
        result = calls["Python"]()
        if self.wants("peer"):  # It must be doing the same work.
            difference = np.abs(np.float32(result) - chain.peer(x).reshape(result.shape)).max()
            assert difference <= (1 if result.dtype == np.uint8 else 1e-2), difference
        request = MESSAGES["convlane.v1.RunRequest"](
            operations=messages, result_type=f"DATA_TYPE_{datatype_of(result)}"
        )
        (self.scratch / "request").write_bytes(request.SerializeToString())
        row = self.time_cpp(self.address, x, "run", self.scratch / "request")
        words = [step.words for step in chain.steps]
        flags = ["--result-type", datatype_of(result), "-o", self.scratch / "out.npy"]
        command = self.command("chain", self.saved(x), *words, *flags)
        row |= self.time(calls | {"peer": partial(chain.peer, x), "command": command})
        return row | self.time_floors(x, result.nbytes)

    def time_operation_stream(self, pixels: np.ndarray) -> Row:
        frames = [pixels] * STREAMED_FRAMES
        calls = {"Python": lambda: list(self.python.run_stream(frames, convlane.max_pool(3)))}
        return self.time_load(
            pixels, self.time(calls, STREAMED_FRAMES), "--op", "maxpool --kernel 3"
        )

    def time_model(self, model: str, name: str, x: np.ndarray, peer: Callable[[], Any]) -> Row:
        """`x` is the input called `name`: a tensor, pixels, or a file's bytes."""
        reply_bytes = sum(array.nbytes for array in self.python.infer(model, {name: x}).values())
        row = self.time_cpp(self.address, x, "infer", model, name)
        file = self.saved(x)
        if x.ndim == 1:
            x.tofile(file)

        def through_tritonclient() -> list[np.ndarray]:
            result = self.triton.infer(model, [triton_input(name, x)])
            return [result.as_numpy(each.name) for each in result.get_response().outputs]

        calls = {
            "peer": peer,
            "tritonclient": through_tritonclient,
            "command": self.command("infer", model, file),
        }
        method, sent = ("predict", x) if name == "frame" else ("infer", {name: x})
        calls |= self.both_pythons(method, model, sent)
        return row | self.time(calls) | self.time_floors(x, reply_bytes)

    def time_model_stream(self, model: str, pixels: np.ndarray) -> Row:
        frames = [pixels] * STREAMED_FRAMES
        replies: queue.Queue[Any] = queue.Queue()

        def through_tritonclient() -> None:
            for frame in frames:
                self.triton.async_stream_infer(model, [triton_input("frame", frame)])
            assert not any(replies.get() for _ in frames)

        self.triton.start_stream(lambda result, error: replies.put(error))
        calls = {
            "Python": lambda: list(self.python.predict_stream(model, frames)),
            "tritonclient": through_tritonclient,
        }
        row = self.time(calls, STREAMED_FRAMES)
        self.triton.stop_stream()
        return self.time_load(pixels, row, model)

    def time_files(self, pixels: np.ndarray, source: str, target: str, *words: Any) -> Row:
        """The command from one kind of file to another, beside OpenCV's reading and writing."""
        read, written = self.scratch / f"source.{source}", self.scratch / f"target.{target}"
        write(read, pixels)
        calls = {
            "peer": lambda: write(written, np.load(read) if source == "npy" else cv2.imread(read)),
            "command": self.command(*words, read, "-o", written),
        }
        return self.time(calls)

    def time_folder(self, model: str, pixels: np.ndarray) -> Row:
        with tempfile.TemporaryDirectory() as folder:
            for index in range(STREAMED_FRAMES):
                write(Path(folder, f"{index}.jpg"), pixels)
            return self.time({"command": self.command("infer", model, folder)}, STREAMED_FRAMES)


def write(path: Path, pixels: np.ndarray) -> None:
    np.save(path, pixels) if path.suffix == ".npy" else cv2.imwrite(path, pixels)


def triton_input(name: str, x: np.ndarray) -> triton.InferInput:
    return triton.InferInput(name, x.shape, datatype_of(x)).set_data_from_numpy(x)


def measure_model(timer: Timer, model: dict[str, Any], pictures: dict[str, np.ndarray]) -> None:
    name, (port,) = model["name"], model["inputs"]
    peer = session(timer.arguments.models / f"{name}.onnx") if timer.wants("peer") else None
    _, channels, height, width = port["shape"]

    def tensor_of(frame: np.ndarray) -> np.ndarray:
        pixels = cv2.imdecode(frame, cv2.IMREAD_COLOR) if frame.ndim == 1 else frame
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if channels == 1 else pixels
        any_size = [-(-side // 32) * 32 for side in pixels.shape[1::-1]]
        size = (width, height) if width > 0 else any_size
        return cv2.dnn.blobFromImage(pixels, 1 / 255, size).astype(
            DTYPES[port["datatype"]], copy=False
        )

    def show(what: str, input_name: str, x: np.ndarray) -> None:
        def by_peer() -> Any:
            assert peer is not None
            return peer.run(None, {port["name"]: tensor_of(x) if input_name == "frame" else x})

        timer.show(f"{name}: {what}", partial(timer.time_model, name, input_name, x, by_peer))

    show("tensor", port["name"], tensor_of(pictures["small"]))
    if not model["task"]:
        return
    for size, pixels in pictures.items():
        show(f"pixels, {size}", "frame", pixels)
        for kind in ("jpg", "png"):
            show(f"{kind}, {size}", "frame", cv2.imencode(f".{kind}", pixels)[1].ravel())
        timer.show(f"{name}: stream, {size}", partial(timer.time_model_stream, name, pixels))
        timer.show(f"{name}: folder, {size}", partial(timer.time_folder, name, pixels))
        # With every box that a detector has.
        words = ["infer", name, *(["--threshold", 0] if model["task"] == "detect" else [])]
        timer.show(
            f"{name}: drawn, {size}", partial(timer.time_files, pixels, "jpg", "jpg", *words)
        )


def measure(timer: Timer) -> None:
    pictures = {size: picture(*sides) for size, sides in SIZES.items()}
    print(f"| {'':<44} |", *(f"{column:>7} |" for column in COLUMNS))
    print("|---|" + "--:|" * len(COLUMNS))
    python = partial(output, sys.executable, "-c")
    starts: dict[str, Callable[[], Any]] = {
        "grpcio": partial(python, "import grpc, numpy"),
        "Python": partial(python, "import convlane"),
        "tritonclient": partial(python, "import tritonclient.grpc"),
        "command": timer.command("models"),
    }
    timer.show("start", partial(timer.time, starts))
    for chain in operations(timer.scratch, session):
        for size, pixels in pictures.items():
            timer.show(f"{chain.name}, {size}", partial(timer.time_operations, chain, pixels))
    for size, pixels in pictures.items():
        timer.show(f"max pool 3: stream, {size}", partial(timer.time_operation_stream, pixels))
        for kind in ("jpg", "png"):
            for files in ((kind, "npy"), ("npy", kind)):
                copy = partial(timer.time_files, pixels, *files, "upsample", "--scales", 1)
                timer.show(f"files: {' to '.join(files)}, {size}", copy)
    for model in json.loads(timer.command("models", "--json")()):
        if model["state"] != "READY":
            sys.exit(f"{model['name']}: {model['reason']}")
        measure_model(timer, model, pictures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="a flat folder of networks with one NCHW input")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--rows", default="", help="a regular expression")
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=COLUMNS)
    parser.add_argument("--seconds", type=float, default=0.2, help="of each cell")
    arguments = parser.parse_args()
    cv2.setNumThreads(CORES)
    server = ["convlane-server", "--port=0", "--metrics-port=0", "--backend", arguments.backend]
    server += ["--models", arguments.models] if arguments.models else []
    with tempfile.TemporaryDirectory() as scratch, serving(*server) as address:
        measure(Timer(arguments, address, Path(scratch)))


if __name__ == "__main__":
    main()
