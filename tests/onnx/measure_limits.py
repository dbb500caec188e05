"""Times the refusal of a model past each limit, and loads of growing size below them.

Each figure is of a whole onnx-cases process, under a cap on its memory. It needs GNU time.
"""

import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import oversized
from backend_cases import write_data
from onnx.helper import make_node
from small_models import noise, save

SAME = np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1)


def repeated(count, *steps, weights=None):
    """A chain of those (operator, inputs, attributes), where "." is the value before."""
    nodes, value = [], "x"
    for index in range(count):
        op, inputs, attributes = steps[index % len(steps)]
        inputs = [value if name == "." else name for name in inputs]
        nodes.append(make_node(op, inputs, [value := f"v{index}"], **attributes))
    return oversized.with_nodes([*nodes, make_node("Relu", [value], ["y"])], weights)


def wide(count):
    """Convolutions side by side, and the largest of their results."""
    weights = {f"w{index}": SAME * np.float32(1 - index / count) for index in range(count // 2)}
    nodes = [make_node("Conv", ["x", name], [f"c{name}"]) for name in weights]
    values = [node.output[0] for node in nodes]
    while len(values) > 1:
        nodes.append(make_node("Max", values[:50], [f"m{len(nodes)}"]))
        values = [*values[50:], nodes[-1].output[0]]
    return oversized.with_nodes([*nodes, make_node("Relu", values, ["y"])], weights)


# Each computes Relu(x), in about that many primitives.
GROWING = {
    "convolutions": lambda count: repeated(
        count, ("Conv", ".w", {}), ("Mul", ".k", {}), weights={"w": SAME, "k": [1.0]}
    ),
    "views": lambda count: repeated(
        count,
        ("Transpose", ".", {"perm": [0, 1, 3, 2]}),
        ("Reshape", ".a", {}),
        ("Relu", ".", {}),
        ("Reshape", ".b", {}),
        weights={"a": [1, 64], "b": [1, 4, 4, 4]},
    ),
    "one value read by all": lambda count: repeated(count, ("Max", ".x", {})),
    "side by side": wide,
}


def measure(name, folder, cap_bytes):
    process = subprocess.run(
        ["time", "--format=%U %S %M", "onnx-cases", folder],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap_bytes, cap_bytes)),
    )
    verdict = process.stdout.partition("\t")[0] or "CRASHED"
    user, system, kibibytes = map(float, process.stderr.split()[-3:])
    print(f"{name:32} {verdict:8} {user + system:5.2f} s of CPU {kibibytes / 1024:5.0f} MiB")


def main(root):
    measure("no file", root, 2**29)
    for name, (make, _) in oversized.PAST_A_LIMIT.items():
        measure(name, save(make(), root / name).parent, 2**29)
    x = noise(1, 4, 4, 4)
    for name, make in GROWING.items():
        for count in (2_000, 20_000):
            folder = save(make(count), root / f"{name}{count}").parent
            write_data(folder, [x], [np.maximum(x, 0)])
            measure(f"{name}, {count}", folder, 2**32)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
