"""Quantised models, in each form that exporters write."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from backend_cases import ROOT, assert_pass, every_backend, run, write_case, write_data
from small_models import inputs_for, model, noise, save


def quantized(inputs, nodes, weights, output="float"):
    proto = model(inputs, nodes.replace("ms.", "com.microsoft."), weights, 21, output)
    proto.opset_import.add(domain="com.microsoft", version=1)
    return proto


def integers(*shape, dtype=np.int8, most=63):
    """By default of 7 bits, on which ONNX Runtime cannot saturate."""
    least = -most if np.iinfo(dtype).min < 0 else 0
    return np.random.default_rng(shape).integers(least, most + 1, shape).astype(dtype)


def grids(dtype):
    """The scale and zero point of an input (s, z), and those of a result (t, u)."""
    middle = 128 if dtype == np.uint8 else 0
    return {
        "s": np.float32(0.0213),
        "z": dtype(middle - 9),
        "t": np.float32(0.0371),
        "u": dtype(middle + 4),
    }


def filters(*shape, axis=0):
    count = shape[axis]
    return {
        "w": integers(*shape),
        "ws": np.linspace(0.002, 0.004, count, dtype=np.float32),
        "wz": np.zeros(count, np.int8),
        "b": integers(count, dtype=np.int32, most=2000),
        "c": (count,),
    }


IMAGE = "float[2,8,6,7] x"
ROWS = "float[5,24] x"
COLUMNS = filters(24, 10, axis=1)
OPERATORS = {
    "conv": (
        IMAGE,
        "r = QLinearConv <pads=[1,0,1,2], group=2> (q, s, z, w, ws, wz, t, u, b)",
        filters(12, 4, 3, 3),
    ),
    "matmul": (ROWS, "r = QLinearMatMul (q, s, z, w, ws, wz, t, u)", COLUMNS),
    "gemm": (
        ROWS,
        "r = ms.QGemm <transB=1, alpha=0.5> (q, s, z, w, ws, wz, b, t, u)",
        filters(10, 24),
    ),
    "add": (
        IMAGE,
        "p = ms.QuantizeLinear (x, t, z) r = ms.QLinearAdd (q, s, z, p, t, z, t, u)",
        {},
    ),
    "mul": (
        IMAGE,
        "p = ms.QLinearGlobalAveragePool (q, s, z, t, u) r = ms.QLinearMul (q, s, z, p, t, z, t, u)",
        {},
    ),
    "sigmoid": (IMAGE, "r = ms.QLinearSigmoid (q, s, z, t, u)", {}),
    "leaky": (IMAGE, "r = ms.QLinearLeakyRelu <alpha=0.2> (q, s, z, t, u)", {}),
    "pool": (IMAGE, "r = ms.QLinearAveragePool <kernel_shape=[3,3]> (q, s, z, t, u)", {}),
    "max_pool": (IMAGE, "r = MaxPool <kernel_shape=[3,3], pads=[1,1,1,1]> (q)", {}),
    "concat": (IMAGE, "r = ms.QLinearConcat <axis=1> (t, u, q, s, z, q, t, u)", {}),
    "softmax": (
        IMAGE,
        "r = ms.QLinearSoftmax <axis=1, opset=13> (q, s, z, fine, u)",
        {"fine": np.float32(1 / 256)},
    ),
    "old_softmax": (
        IMAGE,
        "r = ms.QLinearSoftmax <axis=2, opset=11> (q, s, z, fine, u)",
        {"fine": np.float32(1 / 256)},
    ),
    "where": (
        IMAGE,
        "r = ms.QLinearWhere (mask, q, s, z, q, t, u, t, u)",
        {"mask": noise(6, 7) > 0},
    ),
}
DYNAMIC = "q, s, z = DynamicQuantizeLinear (x) "
DYNAMIC_CASES = {
    "conv_integer": (
        IMAGE,
        DYNAMIC + "i = ConvInteger <pads=[1,1,1,1]> (q, w, z) f = Cast <to=1> (i) y = Mul (f, s)",
        {"w": integers(12, 8, 3, 3, dtype=np.uint8, most=127)},
    ),
    "matmul_integer": (
        ROWS,
        DYNAMIC + "i = MatMulInteger (q, w, z, wz) f = Cast <to=1> (i) y = Mul (f, s)",
        COLUMNS,
    ),
    "to_float": (ROWS, DYNAMIC + "y = ms.MatMulIntegerToFloat (q, w, s, ws, z, wz, c)", COLUMNS),
    "dynamic_matmul": (ROWS, "y = ms.DynamicQuantizeMatMul (x, w, ws, wz, c)", COLUMNS),
}


def operator_case(name, dtype):
    inputs, nodes, weights = OPERATORS[name]
    nodes = f"q = QuantizeLinear (x, s, z) {nodes} y = ms.DequantizeLinear (r, t, u)"
    return quantized(inputs, nodes, grids(dtype) | weights)


def written(folder, proto):
    return write_case(folder, proto, inputs_for(proto))


def actual_and_expected(folder, *flags):
    run([folder], "--write", *flags)
    data = folder / "test_data_set_0"
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(data / "output_0.pb"))
    return np.fromfile(data / "actual_0.bin", expected.dtype).reshape(expected.shape), expected


def assert_same_but_for_near_ties(folder, *flags, share=0.01):
    """A value that lies almost halfway between two steps may go to either."""
    actual, expected = actual_and_expected(folder, *flags)
    steps = np.rint(np.abs(actual - expected) / grids(np.uint8)["t"])
    assert steps.max() <= 1 and steps.mean() <= share, folder.name
    assert len(np.unique(expected)) > 5


@every_backend
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_operators_on_integers_match_onnx_runtime(tmp_path, backend, dtype):
    for name in OPERATORS:
        folder = written(tmp_path / name, operator_case(name, dtype))
        assert_same_but_for_near_ties(folder, backend)
        assert_same_but_for_near_ties(folder, backend, "--as_for_gpu")
        assert_same_but_for_near_ties(folder, backend, "--as_for_gpu", "--fp16", share=0.05)


@every_backend
@pytest.mark.parametrize("flags", [[], ["--as_for_gpu", "--fp16"]], ids=["fp32", "fp16"])
def test_dynamic_forms_match_onnx_runtime(tmp_path, backend, flags):
    folders = [written(tmp_path / name, quantized(*case)) for name, case in DYNAMIC_CASES.items()]
    assert_pass(folders, backend, "--rtol=1e-5", "--atol=1e-5", *flags)


@every_backend
def test_fp16_keeps_integer_sums_that_lead_to_another_layer(tmp_path, backend):
    nodes = """
        q = QuantizeLinear (x, s, z) i = ConvInteger (q, w) f = Cast <to=1> (i) g = Mul (f, tiny)
        y = Conv (g, v)"""
    weights = {"w": integers(8, 8, 3, 3, dtype=np.uint8, most=127), "v": (8, 8, 1, 1)}
    proto = quantized(IMAGE, nodes, grids(np.uint8) | weights | {"tiny": np.float32(1e-6)})
    assert_pass([written(tmp_path, proto)], backend, "--as_for_gpu", "--fp16", "--peak_tol=2e-3")


@every_backend
@pytest.mark.parametrize("flags", [[], ["--as_for_gpu", "--fp16"]], ids=["fp32", "fp16"])
def test_fp8_rounds_every_value_and_every_tie_exactly(tmp_path, backend, flags):
    fp8 = ml_dtypes.float8_e4m3fn
    codes = np.arange(127, dtype=np.uint8).view(fp8)
    values = codes.astype(np.float32)
    ties = (values[1:] + values[:-1]) / 2
    points = np.concatenate([values, ties, np.float32([449, 1e9])])
    x = np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])
    x = np.concatenate([x, -x])
    nodes = """
        q = QuantizeLinear (x, one, z) d = DequantizeLinear (q, half, z)
        known = DequantizeLinear (codes, half) y = Concat <axis=0> (d, known)"""
    weights = {"one": np.float32(1), "half": np.float32(0.5), "z": fp8(0), "codes": codes}
    save(quantized(f"float[{len(x)}] x", nodes, weights), tmp_path)
    rounded = np.clip(x, -448, 448).astype(fp8).astype(np.float32)
    write_data(tmp_path, [x], [np.concatenate([rounded, values]) / 2])
    assert_pass([tmp_path], backend, "--rtol=0", "--atol=0", *flags)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = QuantizeLinear (x, three)", "along axis 1 of [2, 8, 6, 7] it must be one value or"),
        ("y = QuantizeLinear <axis=9> (x, three)", "axis is 9"),
        ("y = QuantizeLinear (x, s, short)", "only to INT8, UINT8, UINT16 and FLOAT8E4M3FN"),
        ("y = QuantizeLinear <output_dtype=19> (x, s)", "the type FLOAT8E5M2 is not supported"),
        ("y = ms.QLinearAdd (x, s, z, x, s)", "input 6 is missing"),
        ("y = ms.QLinearSigmoid (x, three, z, s, z)", "input 1 is [3]; it must be one value"),
    ],
)
def test_refusals_name_the_cause(tmp_path, nodes, message):
    proto = quantized(IMAGE, nodes, grids(np.uint8) | {"three": (3,), "short": np.int16(0)})
    save(proto, tmp_path)
    write_data(tmp_path, inputs_for(proto), [])
    [outcome] = run([tmp_path])
    assert outcome.verdict in ("INVALID", "REFUSED") and message in outcome.details


def test_each_operator_of_onnx_runtime_that_is_documented_has_a_case():
    table = re.search(r"\| Form .*?\n\n", (ROOT / "docs/quantised.md").read_text(), re.DOTALL)
    protos = [operator_case(name, np.uint8) for name in OPERATORS]
    protos += [quantized(*case) for case in DYNAMIC_CASES.values()]
    used = {node.op_type for proto in protos for node in proto.graph.node}
    assert table and set(re.findall(r"`([A-Z]\w+)`", table[0])) == used - {"Cast", "MaxPool", "Mul"}
