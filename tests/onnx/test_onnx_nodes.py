"""The ONNX package's own node tests, for the operators that docs/onnx.md lists."""

import re
import warnings

import numpy as np
import onnx
import pytest
from backend_cases import ROOT, every_backend, run, write_data
from onnx.backend.test.case.node import collect_testcases

TABLE = re.search(r"\| Family .*?\n\n", (ROOT / "docs/onnx.md").read_text(), re.DOTALL)
assert TABLE
DOCUMENTED = set(re.findall(r"`(\w+)`", TABLE[0]))

# The refusals that the page documents.
REFUSAL = re.compile(
    r"the type (DOUBLE|FLOAT\d\w+|INT[24]|INT16|STRING|UINT([24]|32|64)) is not supported"
    r"|only tensors are supported"
    r"|AveragePool .*count_include_pad is not supported where a dilated"
    r"|Dropout .*training_mode is not supported"
    r"|Einsum .*diagonals"
    r"|(Einsum|Gemm|MatMul) .*the type U?INT\d+ is not supported"
    r"|MaxPool: output 1 is not supported"
    r"|tf_crop_and_resize"
)

# The package's rtol. Its atol, 1e-7, is below the rounding of sums that cancel.
TOLERANCES = {
    onnx.TensorProto.BFLOAT16: [f"--rtol={2**-6}", "--atol=1e-6"],
    onnx.TensorProto.FLOAT16: ["--rtol=1e-3", f"--atol={np.finfo(np.float16).eps}"],
    onnx.TensorProto.FLOAT: ["--rtol=1e-3", "--atol=1e-6"],
}


def operators(graph):
    found = {node.op_type if not node.domain else node.domain for node in graph.node}
    for node in graph.node:
        for attribute in node.attribute:
            found |= operators(attribute.g)
    return found


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """The folder and the operators of each test."""
    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases()
    root = tmp_path_factory.mktemp("nodes")
    found = {}
    for test in tests:
        folder = root / test.name
        folder.mkdir()
        found[folder] = operators(test.model.graph)
        ports = [*test.model.graph.input, *test.model.graph.output]
        # Einsum's tests are all in DOUBLE. As FP32 they can run: tensors are narrowed when read.
        for tensor in (port.type.tensor_type for port in ports if found[folder] == {"Einsum"}):
            if tensor.elem_type == onnx.TensorProto.DOUBLE:
                tensor.elem_type = onnx.TensorProto.FLOAT
        onnx.save(test.model, folder / "model.onnx")
        if found[folder] <= DOCUMENTED and all(p.type.HasField("tensor_type") for p in ports):
            for index, (inputs, outputs) in enumerate(test.data_sets):
                write_data(folder, inputs, outputs, index)
    return found


def narrowest_float(folder):
    graph = onnx.load(folder / "model.onnx").graph
    types = [port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]]
    return next((each for each in TOLERANCES if each in types), onnx.TensorProto.FLOAT)


@every_backend
def test_each_passes_or_is_refused_as_documented(cases, backend):
    types = {
        folder: narrowest_float(folder) for folder, used in cases.items() if used <= DOCUMENTED
    }
    outcomes = {}
    for each, flags in TOLERANCES.items():
        folders = [folder for folder in types if types[folder] == each]
        outcomes |= zip(folders, run(folders, backend, *flags), strict=True)

    passed = set()
    failures = []
    for folder, outcome in outcomes.items():
        problems = outcome.details.split(" | ")
        if outcome.verdict == "PASS":
            passed |= cases[folder]
        elif outcome.verdict != "REFUSED" or not all(map(REFUSAL.search, problems)):
            failures.append(f"{folder.name}: {outcome.verdict} {outcome.details}")
    assert not failures, "\n".join(failures)
    assert passed == DOCUMENTED


def test_every_other_operator_is_refused_by_name(cases):
    folders = [folder for folder, used in cases.items() if not used <= DOCUMENTED]
    for folder, outcome in zip(folders, run(folders), strict=True):
        assert outcome.verdict == "REFUSED", folder.name
        assert re.search(r'operator "[\w.]+" is not supported; \w+', outcome.details), folder.name
