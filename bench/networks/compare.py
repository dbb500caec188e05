#!/usr/bin/env python3
"""Times convlane beside PyTorch with cuDNN, torch.compile and XLA, on the same weights.

Checks every output against a double-precision run, prints a table, and writes it with a chart.
Needs the packages in bench/networks/requirements.txt, and convlane-bench.
"""

import argparse
import contextlib
import dataclasses
import json
import multiprocessing
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import report

# Each framework is imported only in a process of its own, so that none holds the GPU meanwhile.
PROCESSES = multiprocessing.get_context("spawn")
PEERS = ["pytorch", "compile", "xla"]
ROUNDS = 7

GROUPS = {
    "main": [
        "yolox-s@1",
        "yolox-s@16",
        "yolox-s@1:fp32",
        "yolox-nano@1",
        "resnet50@1",
        "resnet50@32",
    ],
    "breadth": [
        "yolox-l@1",
        "mobilenet-v3@1",
        "efficientnet-b0@8",
        "convnext-t@8",
        "resnet18@1",
        "unet@1:fp16:1088x1920",
    ],
    "transformers": [
        "vit-b@1",
        "vit-b@32",
        "clip-vit-l@8",
        "dinov2-s@1",
        "depth-anything-s@1",
        "swin-t@8",
        "segformer-b0@1",
        "rtdetr-l@1",
        "yolo11n@1",
        "yolo12n@1",
        "yolo26s@1",
    ],
}


class Row(NamedTuple):
    name: str
    batch: int
    precision: str
    size: tuple[int, int] | None
    folder: Path


def parse_row(text: str, folder: Path) -> Row:
    match = re.fullmatch(r"(.+)@([1-9]\d*)(?::(fp16|fp32))?(?::(\d+)x(\d+))?", text)
    if not match:
        sys.exit(f"compare.py: {text!r} is not a group or NETWORK@BATCH[:PRECISION][:HxW]")
    name, batch, precision, height, width = match.groups()
    size = (int(height), int(width)) if height else None
    return Row(name, int(batch), precision or "fp16", size, folder)


class Exported(NamedTuple):
    title: str
    peers: list[str]  # Those that can run it.


def export_row(row: Row, device: str, threads: int) -> Exported:
    """Writes the network, its input and, unless it ranks its rows, its exact output."""
    import export
    import networks
    import onnx
    import peer_torch
    import torch

    torch.set_grad_enabled(False)
    torch.set_num_threads(threads)
    network, module = networks.find(row.name), networks.build(row.name)
    x = networks.frames(network, row.batch, row.size or network.size)
    samples = row.folder / "test_data_set_0"
    samples.mkdir(parents=True)
    torch.save(module.state_dict(), row.folder / "weights.pt")
    np.save(row.folder / "input.npy", x.numpy())
    onnx.save_tensor(onnx.numpy_helper.from_array(x.numpy()), samples / "input_0.pb")
    options = argparse.Namespace(dynamic=None, exporter="torchscript", opset=None)
    export.export(row.name, module, x, row.folder / "model.onnx", options)

    if not network.ranks:
        exact, frames = peer_torch.load(row.name, row.folder, torch.double, device, fuse=False)
        y = exact(frames).float().cpu().numpy()
        np.save(row.folder / "output.npy", y)
        onnx.save_tensor(onnx.numpy_helper.from_array(y), samples / "output_0.pb")
    title = f"{row.name} {x.shape[2]}x{x.shape[3]}, batch {row.batch}, {row.precision.upper()}"
    knows_xla = not (network.transformer or network.ultralytics)
    return Exported(title, [peer for peer in PEERS if peer != "xla" or knows_xla])


def prepare_peer(peer: str, row: Row, device: str) -> Callable[[int], Any]:
    if peer == "xla":
        os.environ["JAX_PLATFORMS"] = device
        import peer_xla

        return peer_xla.prepare(row.folder, row.precision)
    import peer_torch

    return peer_torch.prepare(row.name, row.folder, row.precision, device, peer == "compile")


def serve_peer(peer: str, row: Row, device: str, parent: Connection) -> None:
    """Gets ready, waits for its turn, and sends its time and its error."""
    start = time.perf_counter()
    run = prepare_peer(peer, row, device)
    seconds = time.perf_counter() - start
    print(f"{row.name}@{row.batch} {peer}: ready in {seconds:.0f} s", file=sys.stderr, flush=True)
    parent.send("ready")
    parent.recv()
    runs = 1 if device == "cpu" else 30
    y = run(runs)
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        run(runs)
        times.append((time.perf_counter() - start) * 1e6 / runs)
    error = None
    if (exact := row.folder / "output.npy").exists():
        actual = np.asarray(y if peer == "xla" else y.cpu(), np.float64)
        expected = np.load(exact).astype(np.float64)
        error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    parent.send((statistics.median(times), error))
    parent.recv()  # Ending would disturb the next one's timing.


def time_peers(jobs: list[tuple[str, Row, report.Result]], device: str) -> None:
    """They get ready side by side, and are timed one at a time."""
    started = []
    for peer, row, _ in jobs:
        ours, theirs = PROCESSES.Pipe()
        process = PROCESSES.Process(target=serve_peer, args=(peer, row, device, theirs))
        process.start()
        theirs.close()
        started.append((process, ours))
    for _, pipe in started:
        pipe.poll(None)
    for (peer, _, result), (_, pipe) in zip(jobs, started, strict=True):
        try:
            pipe.recv()
            pipe.send("go")
            result.add(peer, *pipe.recv())
        except (EOFError, OSError):
            result.failures[peer] = "its process ended early; see its message above"
        print(result.title, peer, result.micros.get(peer, "failed"), file=sys.stderr, flush=True)
    for _, pipe in started:
        with contextlib.suppress(OSError):
            pipe.send("end")
    for process, _ in started:
        process.join()


def time_ours(
    contender: str, command: list[str], rows: list[Row], results: list[report.Result]
) -> str:
    """Returns the device's name."""
    paths = [str(row.folder / "model.onnx") for row in rows]
    runs = [f"{path}@{row.batch}:{row.precision}" for path, row in zip(paths, rows, strict=True)]
    printed = subprocess.run(command + runs, stdout=subprocess.PIPE, text=True).stdout
    print(printed, end="", file=sys.stderr, flush=True)
    for path, result in zip(paths, results, strict=True):
        if found := re.search(rf"^{re.escape(path)} .* us=(\S+) .* error=(\S+)$", printed, re.M):
            result.add(
                contender, float(found[1]), None if found[2] == "unchecked" else float(found[2])
            )
        else:
            result.failures[contender] = "see convlane-bench's message above"
    device = re.match(r"On (.*), with ", printed)
    return device[1] if device else "an unknown device"


def measure(args: argparse.Namespace, scratch: Path) -> tuple[str, list[report.Result]]:
    texts = [text for each in args.rows for text in GROUPS.get(each, [each])]
    rows = [parse_row(text, scratch / str(index)) for index, text in enumerate(texts)]
    cores = len(os.sched_getaffinity(0))
    workers = min(len(rows), cores)
    with ProcessPoolExecutor(workers, PROCESSES) as pool:
        futures = [pool.submit(export_row, row, args.device, cores // workers) for row in rows]
    exports = [future.result() for future in futures]
    results = [
        report.Result(exported.title, row.precision)
        for exported, row in zip(exports, rows, strict=True)
    ]
    device = time_ours(report.OURS, [args.bench, "--backend", args.device], rows, results)
    if "cudnn" in args.peers:
        time_ours("cudnn", [args.bench, "--backend", "cudnn"], rows, results)
    jobs = [
        (peer, row, result)
        for peer in PEERS
        if peer in args.peers
        for row, exported, result in zip(rows, exports, results, strict=True)
        if peer in exported.peers
    ]
    for first in range(0, len(jobs), args.jobs):
        time_peers(jobs[first : first + args.jobs], args.device)
    return device, results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        default=list(GROUPS),
        help=f"{', '.join(GROUPS)} or NETWORK@BATCH[:PRECISION][:HxW]; default: every group",
    )
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=[*PEERS, "cudnn"],
        default=PEERS,
        help="cudnn is convlane's own cudnn back end; default: the others",
    )
    parser.add_argument("--out", type=Path, default=Path("build/comparison"))
    parser.add_argument("--bench", default=shutil.which("convlane-bench"), metavar="PROGRAM")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--jobs",
        type=int,
        default=1,
        help="peers that compile at once; more is quicker, but disturbs their own tuning",
    )
    parser.add_argument(
        "--redraw", type=Path, nargs="+", metavar="JSON", help="report earlier results instead"
    )
    args = parser.parse_args()
    if not args.redraw and not shutil.which(args.bench or ""):
        parser.error("convlane-bench was not found; build it, and give its path with --bench")
    if args.jobs < 1:
        parser.error(f"--jobs is {args.jobs}; it must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    args.out.mkdir(parents=True, exist_ok=True)
    if args.redraw:
        saved = [json.loads(path.read_text()) for path in args.redraw]
        device = " and ".join(sorted({each["device"] for each in saved}))
        results = [report.Result(**result) for each in saved for result in each["results"]]
    else:
        with tempfile.TemporaryDirectory() as scratch:
            device, results = measure(args, Path(scratch))
    record = {"device": device, "results": [dataclasses.asdict(result) for result in results]}
    (args.out / "results.json").write_text(json.dumps(record) + "\n")
    (args.out / "chart.svg").write_text(report.chart(device, results))
    table = report.table(device, results)
    (args.out / "table.md").write_text(table)
    print(table, end="")
    if problems := [problem for result in results for problem in result.problems()]:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
