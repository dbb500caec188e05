"""Measures whole calls over loopback, each beside its floor or its peer in the same run.

measure.py calls yolox-s.onnx    beside a gRPC server that does nothing, and baseline.py
measure.py triton FOLDER         beside Triton, from `pip install --target FOLDER nvidia-pytriton`
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from triton_client import Call, identity_call

Run = dict[str, Any]  # One run of `convlane load --json`.

LATENCY_TURNS = 7
SATURATING_CLIENTS = 128  # Enough to fill three lanes, with as many on the wire.
# For overload: one tester's open loop cannot send enough.
TESTERS = 8
CAMERAS = 16
# The baseline at its best for throughput.
BASELINE_PROCESSES = 4
BASELINE_BATCH = 8
AS_THE_BASELINE = "detect { class_agnostic: false clip_boxes: false }"

IDENTITY_MODEL = """
import triton_python_backend_utils as utils

class TritonPythonModel:
    def execute(self, requests):
        # Not through NumPy: with version 2, this Triton answers with no data.
        inputs = [utils.get_input_tensor_by_name(each, "x").to_dlpack() for each in requests]
        return [utils.InferenceResponse([utils.Tensor.from_dlpack("y", x)]) for x in inputs]
"""
IDENTITY_CONFIG = """
backend: "python"
input { name: "x" data_type: TYPE_UINT8 dims: [-1, -1, 3] }
output { name: "y" data_type: TYPE_UINT8 dims: [-1, -1, 3] }
instance_group { kind: KIND_CPU }
"""


@dataclass
class Server:
    address: str
    pid: int
    http_address: str = ""

    def load(self, seconds: float, flags: str, warmup: float = 0.3) -> Run:
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.json")
            command = ["convlane", "load", "--server", self.address, "--json", str(report)]
            command += ["--duration", str(seconds), "--warmup", str(warmup), *flags.split()]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            return json.loads(report.read_text())["runs"][0]

    def infer(self, model: str, x: np.ndarray) -> dict[str, np.ndarray]:
        """The outputs by name; a lone one is "y"."""
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "x.npy"), x)
            command = ["convlane", "infer", "--server", self.address, model, "x.npy", "-o", "y.npy"]
            subprocess.run(command, check=True, cwd=folder, stdout=subprocess.DEVNULL)
            return {file.stem.split(".")[-1]: np.load(file) for file in Path(folder).glob("y.*")}

    def cpu_seconds(self) -> float:
        """With that of its children: Triton's Python back end is a process of its own."""
        ticks = 0
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                fields = stat.read_text().rpartition(")")[2].split()
                if self.pid in (int(stat.parent.name), int(fields[1])):
                    ticks += int(fields[11]) + int(fields[12])
        return ticks / os.sysconf("SC_CLK_TCK")

    def resident_mb(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


@contextlib.contextmanager
def running(command: list[Any], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([str(word) for word in command], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)  # One that was stopped would never end.


def when_ready(process: subprocess.Popen[str]) -> Server:
    assert process.stdout is not None
    fields = dict(re.findall(r"(\w+)=(\S+)", process.stdout.readline()))
    if "grpc" not in fields:
        sys.exit(f"{process.args!r} did not start")
    return Server(fields["grpc"], process.pid, fields.get("http", ""))


@contextlib.contextmanager
def serving(*command: Any) -> Iterator[Server]:
    with running([*command], stdout=subprocess.PIPE) as process:
        yield when_ready(process)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def convlane(models: Path, *flags: str) -> contextlib.AbstractContextManager[Server]:
    return serving("convlane-server", "--port=0", "--metrics-port=0", "--models", models, *flags)


@contextlib.contextmanager
def triton(package: Path, scratch: Path) -> Iterator[Server]:
    home = package / "pytriton/tritonserver"
    model = scratch / "triton/identity"
    (model / "1").mkdir(parents=True)
    (model / "1/model.py").write_text(IDENTITY_MODEL)
    (model / "config.pbtxt").write_text(IDENTITY_CONFIG)
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    stub = home / "python_backend_stubs" / version / "triton_python_backend_stub"
    shutil.copy(stub, home / "backends/python")
    port, http_port = free_port(), free_port()

    command = [home / "bin/tritonserver", f"--model-repository={model.parent}"]
    command += [f"--backend-directory={home / 'backends'}", "--grpc-address=127.0.0.1"]
    command += [f"--grpc-port={port}", "--allow-metrics=0", "--log-info=0"]
    command += ["--http-address=127.0.0.1", f"--http-port={http_port}"]
    libraries = f"{package / 'nvidia_pytriton.libs'}:{sys.base_prefix}/lib"
    env = os.environ | {"LD_LIBRARY_PATH": libraries, "PYTHONHOME": sys.base_prefix}
    with running(command, env=env) as process:
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", http_port)) == 0:  # It opens after gRPC's.
                    break
            time.sleep(0.1)
        yield Server(f"127.0.0.1:{port}", process.pid, f"127.0.0.1:{http_port}")


def show(name: str, run: Run, note: str = "") -> None:
    latency = run["latency_ms"] or {"p50": 0, "p99": 0}
    stages = (run["server_mean_ms"] or {}).items()
    print(
        f"{name:<44} {run['frames_per_second']:8.0f}/s  p50 {latency['p50']:7.3f} ms  "
        f"p99 {latency['p99']:7.3f} ms  lost {run['sent'] - run['answered']}  {note}",
        *(f"{stage} {ms:.3f}" for stage, ms in stages if ms),
        run["tester"]["bottleneck"] or "",
        flush=True,
    )


def together(runs: list[Run]) -> Run:
    """The counts of all the runs, with the times of the one whose p99 is worst."""
    worst = max(runs, key=lambda run: run["latency_ms"]["p99"])
    sums = {key: sum(run[key] for run in runs) for key in ("frames_per_second", "sent", "answered")}
    return worst | sums


def measure_empty(name: str, seconds: float, reply_bytes: int, flags: str) -> None:
    for kind, options in (("empty call", []), ("empty call on our sockets", ["--our-sockets"])):
        with serving("empty-server", reply_bytes, *options) as empty:
            show(f"{name}: {kind}", empty.load(seconds, flags))


def measure_latency(server: Server, seconds: float, flags: str) -> None:
    """The median of several turns, since where the threads land moves a run's p50 by a fifth."""
    with (
        serving("empty-server", 100) as stock,
        serving("empty-server", 100, "--our-sockets") as ours,
    ):
        sides = {
            "empty call": (stock, "--op focus"),
            "empty call on our sockets": (ours, "--op focus"),
            "convlane": (server, "yolox"),
        }
        turns = [
            [each.load(seconds / 2, f"{what} {flags}") for each, what in sides.values()]
            for _ in range(LATENCY_TURNS)
        ]
    for name, runs in zip(sides, zip(*turns, strict=True), strict=True):
        least, *_, most = ranked = sorted(runs, key=lambda run: run["latency_ms"]["p50"])
        spread = f"p50 {least['latency_ms']['p50']:.3f} to {most['latency_ms']['p50']:.3f} "
        show(f"latency: {name}", ranked[LATENCY_TURNS // 2], spread)


def measure_model(server: Server, seconds: float, rows: list[str]) -> None:
    pixels = "--size 640x640"
    # The larger batches' plans are built on first use.
    server.load(3, f"yolox {pixels} --concurrency {SATURATING_CLIENTS}")
    if "latency" in rows:
        measure_latency(server, seconds, f"{pixels} --concurrency 1")
    if "saturated" in rows:
        flags = f"{pixels} --concurrency {SATURATING_CLIENTS}"
        measure_empty("saturated", seconds, 100, f"--op focus {flags}")
        show("saturated: convlane", server.load(seconds, f"yolox {flags}"))
    if "cameras" in rows:
        for cameras in (150, 180):
            flags = f"yolox --size 1920x1080 --send jpeg --stream --cameras {cameras}"
            show(f"cameras: {cameras}, 1080p JPEG", server.load(seconds, flags, warmup=1))


def measure_overload(server: Server, seconds: float, overload_seconds: float) -> None:
    stream = "yolox --size 640x640 --stream"
    peak = server.load(seconds, f"{stream} --concurrency {SATURATING_CLIENTS}")
    show("overload: the peak", peak, f"{server.resident_mb():.0f} MB ")
    fps = 2 * peak["frames_per_second"] / (TESTERS * CAMERAS)
    flags = f"{stream} --cameras {CAMERAS} --fps {fps:.0f} --newest-wins"
    # Real cameras do not take the server's cores. Each tester inherits its thread's priority.
    with ThreadPoolExecutor(TESTERS, initializer=os.nice, initargs=(10,)) as threads:
        runs = threads.map(server.load, [overload_seconds] * TESTERS, [flags] * TESTERS)
        resident = []
        for _ in range(6):
            time.sleep(overload_seconds / 6)
            resident.append(f"{server.resident_mb():.0f}")
        show("overload: twice that", together(list(runs)), " ".join([*resident, "MB "]))


def measure_baseline(server: Server, seconds: float, network: str) -> None:
    command = [sys.executable, Path(__file__).with_name("baseline.py"), f"--network={network}"]
    shared = [*command, f"--batch={BASELINE_BATCH}", f"--port={free_port()}"]
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(running(each, stdout=subprocess.PIPE))
            for each in [command] + [shared] * BASELINE_PROCESSES
        ]
        single, batching, *_ = map(when_ready, processes)
        for name, baseline, clients in (("one client", single, 1), ("64 clients", batching, 64)):
            for kind, frame in (("pixels", "640x640"), ("jpeg", "1920x1080")):
                flags = f"yolox --size {frame} --send {kind} --concurrency {clients}"
                for side, each in (("Python", baseline), ("convlane", server)):
                    show(f"baseline: {name}, {kind}, {side}", each.load(seconds, flags, warmup=0.7))
        # The times compare only if each side's NMS had the same work.
        noise = np.random.default_rng(1).integers(32, 224, (640, 640, 3), np.uint8)
        boxes = [len(each.infer("yolox", noise)["scores"]) for each in (single, batching, server)]
        print("baseline: boxes in one frame: Python {} and {}, convlane {}".format(*boxes))


def measure_neighbours(server: Server, seconds: float, scratch: Path) -> None:
    flags = "yolox --size 640x640 --concurrency 1"
    jpeg = "yolox --size 1920x1080 --send jpeg --concurrency 1"
    show("neighbours: none", server.load(seconds, flags))
    show("neighbours: none, JPEG", server.load(seconds, jpeg))
    neighbour = ["convlane", "load", "--server", server.address, "--duration", 2 * seconds + 5]

    deaf = [*neighbour, "--op", "upsample --scales 100", "--size", "20x20", "--stream", "-c", 100]
    with running(deaf, stdout=subprocess.DEVNULL) as process:
        time.sleep(1)
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.5)  # Their last requests run.
        run = server.load(seconds, flags)
        show("neighbours: 100 that never read", run, f"{server.resident_mb():.0f} MB ")
        process.kill()

    (scratch / "shapes").mkdir()
    for index in range(4000):
        frame = np.zeros((8 + index // 60, 8 + index % 60, 3), np.uint8)
        np.save(scratch / f"shapes/{index}.npy", frame)
    fickle = [*neighbour, "--op", "maxpool --kernel 3", "--input", scratch / "shapes"]
    for in_flight in (4, 64):
        with running([*fickle, "--connections", 1, "-c", in_flight], stdout=subprocess.DEVNULL):
            name = f"neighbours: new shapes, {in_flight} at once"
            show(name, server.load(seconds, flags))
            show(f"{name}, JPEG", server.load(seconds, jpeg))


def measure_operation(server: Server, seconds: float) -> None:
    for dtype, size in (("uint8", 1), ("fp32", 4)):
        flags = f"--op focus --size 1920x1080 --dtype {dtype} --concurrency 1"
        measure_empty(f"operation, 1080p {dtype}", seconds, 1920 * 1080 * 3 * size, flags)
        show(f"operation, 1080p {dtype}: Focus", server.load(seconds, flags))


def measure_calls(arguments: argparse.Namespace, scratch: Path) -> None:
    models = scratch / "models"
    models.mkdir()
    (models / "yolox.onnx").symlink_to(arguments.model.resolve())
    (models / "yolox.pbtxt").write_text(f'preset: "yolox" precision: FP16 {AS_THE_BASELINE}')
    with convlane(models, *arguments.server_flags.split()) as server:
        measure_model(server, arguments.seconds, arguments.rows)
        if "overload" in arguments.rows:
            measure_overload(server, arguments.seconds, arguments.overload_seconds)
        if "neighbours" in arguments.rows:
            measure_neighbours(server, arguments.seconds, scratch)
        if "operation" in arguments.rows:
            measure_operation(server, arguments.seconds)
        if "baseline" in arguments.rows:
            measure_baseline(server, arguments.seconds, arguments.network)


def show_cpu_time(name: str, server: Server, seconds: float, flags: str) -> None:
    server.load(0.5, flags)
    before = server.cpu_seconds()
    run = server.load(seconds, flags, warmup=0)
    cpu_ms = (server.cpu_seconds() - before) * 1e3 / run["answered"]
    show(name, run, f"CPU {cpu_ms:.3f} ms a request ")


def latencies_ms(call: Call, seconds: float) -> np.ndarray:
    times = [time.perf_counter()]
    while times[-1] < times[0] + seconds:
        call()
        times.append(time.perf_counter())
    return np.diff(times) * 1e3


def compare_through_tritonclient(sides: dict[str, Server], x: np.ndarray, seconds: float) -> None:
    for protocol, shared in (("HTTP", False), ("HTTP", True), ("gRPC", True)):
        for side, server in sides.items():
            address = server.http_address if protocol == "HTTP" else server.address
            with identity_call(protocol, address, x, shared) as call:
                latencies_ms(call, 0.5)
                before = server.cpu_seconds()
                each = latencies_ms(call, seconds)
                cpu_ms = (server.cpu_seconds() - before) * 1e3 / len(each)
            name = f"{x.size} bytes, {protocol}{', shared' if shared else ''}: {side}"
            p50, p99 = np.percentile(each, [50, 99])
            print(
                f"{name:<44} {len(each) / each.sum() * 1e3:8.0f}/s  p50 {p50:7.3f} ms  "
                f"p99 {p99:7.3f} ms  CPU {cpu_ms:.3f} ms a request",
                flush=True,
            )


def measure_triton(arguments: argparse.Namespace, scratch: Path) -> None:
    (scratch / "ours").mkdir()
    graph = "identity (uint8[H, W, 3] x) => (uint8[H, W, 3] y) { y = Identity(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    onnx.save(model, scratch / "ours/identity.onnx")
    (scratch / "ours/identity.pbtxt").write_text("max_batch_size: 0")
    with (
        convlane(scratch / "ours", "--backend=cpu", "--http-port=0", "--shared-memory") as ours,
        triton(arguments.package.resolve(), scratch) as theirs,
    ):
        for width, height in ((18, 18), (640, 640), (1920, 1080)):
            size = width * height * 3
            x = np.arange(size).astype(np.uint8).reshape(height, width, 3)
            for each in (theirs, ours):
                np.testing.assert_array_equal(each.infer("identity", x)["y"], x)
            flags = f"identity --send tensor --shape {height},{width},3 --concurrency 1"
            show_cpu_time(f"{size} bytes: Triton", theirs, arguments.seconds, flags)
            show_cpu_time(f"{size} bytes: convlane", ours, arguments.seconds, flags)
            flags = f"--op focus --size {width}x{height} --dtype uint8 --concurrency 1"
            with serving("empty-server", size, "--our-sockets") as empty:
                show_cpu_time(f"{size} bytes: empty call", empty, arguments.seconds, flags)
            compare_through_tritonclient({"Triton": theirs, "convlane": ours}, x, arguments.seconds)


def main() -> None:
    rows = ["latency", "saturated", "cameras", "overload", "neighbours", "operation", "baseline"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=10, help="of each run")
    commands = parser.add_subparsers(required=True)
    calls = commands.add_parser("calls")
    calls.add_argument("model", type=Path)
    calls.add_argument("--rows", nargs="+", choices=rows, default=rows)
    calls.add_argument("--overload-seconds", type=float, default=60)
    calls.add_argument("--network", default="yolox-s", help="the model's name in networks.py")
    calls.add_argument("--server-flags", default="")
    calls.set_defaults(measure=measure_calls)
    peer = commands.add_parser("triton")
    peer.add_argument("package", type=Path)
    peer.set_defaults(measure=measure_triton)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.measure(arguments, Path(scratch))


if __name__ == "__main__":
    main()
