"""Times networks on the cpu back end beside ONNX Runtime, on the cores that this process may use.

    taskset -c 0-3 python bench/networks/cpu_peer.py MODEL.onnx...

Prints a Markdown table. The two take turns, and each figure is the best of their rounds' medians.
"""

import argparse
import os
import re
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime

RUNS = 7  # As in convlane-bench.
OPEN_SIZE = 640  # For a height or width that the file leaves open.


def time_peer(path: Path, threads: int) -> tuple[float, list[int]]:
    """Returns milliseconds, and the first input's shape."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    inputs = {}
    for port in session.get_inputs():
        shape = [
            size if isinstance(size, int) else OPEN_SIZE if axis else 1
            for axis, size in enumerate(port.shape)
        ]
        inputs[port.name] = np.random.default_rng(1).random(shape, dtype=np.float32)
    seconds = []
    for _ in range(2 + RUNS):
        start = time.perf_counter()
        session.run(None, inputs)
        seconds.append(time.perf_counter() - start)
    # Its second run still allocates.
    return statistics.median(seconds[2:]) * 1e3, list(next(iter(inputs.values())).shape)


def time_ours(bench: str, path: Path, threads: int, shape: list[int]) -> float:
    size = f"{shape[-2]}x{shape[-1]}"
    report = subprocess.run(
        [bench, path, "--backend", "cpu", "--precision", "fp32", "--size", size],
        env={**os.environ, "OMP_NUM_THREADS": str(threads)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    return float(re.findall(r" us=([\d.]+)", report)[0]) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--bench", default="convlane-bench", help="the program to run")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    threads = len(os.sched_getaffinity(0))
    print(f"ONNX Runtime {onnxruntime.__version__}, threads: {threads}\n")
    print("| network | input | convlane, ms | ONNX Runtime, ms | ratio |")
    print("|---|---|--:|--:|--:|")
    for path in args.models:
        ours = peer = float("inf")
        for _ in range(args.rounds):
            milliseconds, shape = time_peer(path, threads)
            peer = min(peer, milliseconds)
            ours = min(ours, time_ours(args.bench, path, threads, shape))
        name = path.parent.name if path.stem == "model" else path.stem
        size = "x".join(map(str, shape))
        print(f"| {name} | {size} | {ours:.2f} | {peer:.2f} | {ours / peer:.2f} |", flush=True)


if __name__ == "__main__":
    main()
