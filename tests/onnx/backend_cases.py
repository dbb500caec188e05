"""Writes folders in the layout of ONNX's backend tests, and runs them through onnx-cases."""

import copy
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
Arrays = list[NDArray]


@dataclass(frozen=True)
class Outcome:
    verdict: str
    details: str


def run(folders: list[Path], *flags: str) -> list[Outcome]:
    process = subprocess.run(["onnx-cases", *flags, *folders], capture_output=True, text=True)
    lines = [line.split("\t") for line in process.stdout.splitlines()]
    assert len(lines) == len(folders), f"crashed on {folders[len(lines)]}: {process.stderr}"
    if lines[0][0] == "UNAVAILABLE":
        pytest.skip(lines[0][2])
    return [Outcome(verdict, details) for verdict, _, details in lines]


def assert_pass(folders: list[Path], *flags: str) -> list[Outcome]:
    outcomes = run(folders, *flags)
    failures = [
        f"{folder.name}: {outcome.details}"
        for folder, outcome in zip(folders, outcomes, strict=True)
        if outcome.verdict != "PASS"
    ]
    assert not failures, "\n".join(failures)
    return outcomes


def steps_of(folder: Path, *flags: str) -> list[str]:
    """The steps that the first set of data goes through, each as "operation (node)"."""
    run([folder], "--steps", *flags)
    return (folder / "test_data_set_0/steps.txt").read_text().splitlines()


def write_data(folder: Path, inputs: Arrays, outputs: Arrays, index: int = 0) -> None:
    data = folder / f"test_data_set_{index}"
    data.mkdir(parents=True)
    for prefix, values in (("input", inputs), ("output", outputs)):
        for number, value in enumerate(values):
            tensor = value if isinstance(value, onnx.TensorProto) else to_tensor(value)
            onnx.save_tensor(tensor, data / f"{prefix}_{number}.pb")


def to_tensor(value: NDArray, name: str = "") -> onnx.TensorProto:
    return onnx.numpy_helper.from_array(np.asarray(value), name)


def open_session(model: Path, simplified: Path | None = None) -> onnxruntime.InferenceSession:
    """With no rewrites, unless there is a file to write the simplified model to."""
    levels = onnxruntime.GraphOptimizationLevel
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        levels.ORT_ENABLE_BASIC if simplified else levels.ORT_DISABLE_ALL
    )
    options.optimized_model_filepath = str(simplified or "")
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def reference(model: Path, inputs: Arrays) -> Arrays:
    """ONNX Runtime's outputs."""
    session = open_session(model)
    return session.run(None, dict(zip((i.name for i in session.get_inputs()), inputs, strict=True)))


def write_case(folder: Path, proto: onnx.ModelProto, *input_sets: Arrays) -> Path:
    """A folder with the model, and ONNX Runtime's outputs for each set of inputs."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, folder / "model.onnx")
    for index, inputs in enumerate(input_sets):
        write_data(folder, inputs, reference(folder / "model.onnx", inputs), index)
    return folder


def plain_fp16(model: Path) -> Path:
    """The model as any FP16 runtime computes it: batch norm folded, then every operand rounded."""
    path = model.with_name("plain_fp16.onnx")
    open_session(model, simplified=path)
    proto = onnx.load(path)
    # The later inputs of these are sizes, indices, or statistics that stay FP32.
    one_operand = ("BatchNormalization", "Gather", "Pad", "Reduce", "Reshape", "Resize", "Slice")
    inferred = onnx.shape_inference.infer_shapes(proto).graph.value_info
    types = {each.name: each.type.tensor_type.elem_type for each in inferred}
    types |= {each.name: each.data_type for each in proto.graph.initializer} | {"": None}
    nodes = []
    for number, node in enumerate(proto.graph.node):
        for index in range(1 if node.op_type.startswith(one_operand) else len(node.input)):
            if types.get(node.input[index], onnx.TensorProto.FLOAT) != onnx.TensorProto.FLOAT:
                continue
            for to in (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT):
                cast = f"cast_{number}_{index}_{to}"
                nodes.append(onnx.helper.make_node("Cast", [node.input[index]], [cast], to=to))
                node.input[index] = cast
        nodes.append(copy.deepcopy(node))
    proto.graph.ClearField("node")
    proto.graph.node.extend(nodes)
    onnx.save(proto, path)
    return path


def shared(path: str) -> Path:
    found = Path(os.environ.get("CONVLANE_SHARED", ROOT.parent / "shared")) / path
    if not found.exists():
        pytest.skip(f"{found} is absent")
    return found


every_backend = pytest.mark.parametrize(
    "backend", ["--backend=cpu", "--backend=cuda", "--backend=cudnn"], ids=["cpu", "cuda", "cudnn"]
)
