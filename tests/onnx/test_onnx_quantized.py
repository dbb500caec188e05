"""Quantised models, in each form that exporters write."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from backend_cases import ROOT, assert_pass, every_backend, run, steps_of, write_case, write_data
from onnx.reference import ReferenceEvaluator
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
        "p = ms.QLinearGlobalAveragePool (q, s, z, t, u) "
        "r = ms.QLinearMul (q, s, z, p, t, z, t, u)",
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


HAS_VNNI = "vnni" in Path("/proc/cpuinfo").read_text()


def layers_in_8_bits(folder):
    run([folder], "--steps")
    plan = (folder / "test_data_set_0/plan.txt").read_text()
    found = re.search(r"(\d+) of \d+ convolutions and products run in 8 bits", plan)
    return int(found[1]) if found else 0


def random_integer_conv(folder, seed, most):
    """Values are mostly extremes, which saturate sums of 16 bits. The reference sums in INT32."""
    rng = np.random.default_rng(seed)
    axes = int(rng.choice([1, 2, 2, 2, 3]))
    groups, channels, count = [
        (1, 3, 16),
        (1, 35, 19),
        (24, 1, 1),
        (3, 8, 4),
        (5, 1, 2),
        (1, 64, 1),
    ][seed % 6]
    taps = rng.choice([1, 2, 3], axes)
    shape = (int(rng.integers(1, 3)), groups * channels, *rng.integers(5, 9, axes).tolist())
    dtype = [np.uint8, np.int8][rng.integers(2)]
    limits = np.iinfo(dtype)
    x = rng.choice([limits.min, limits.max, limits.max, 77], shape).astype(dtype)
    weights = {
        "w": rng.choice([-most, most, most, 5], (groups * count, channels, *taps)).astype(np.int8),
        "z": dtype(rng.choice([limits.min, limits.max, 100])),
    }
    attributes = (
        f"group={groups}, pads={rng.integers(0, 3, 2 * axes).tolist()}, "
        f"strides={rng.integers(1, 3, axes).tolist()}, "
        f"dilations={rng.integers(1, 3, axes).tolist()}"
    )
    port = f"{np.dtype(dtype).name}{list(shape)} x"
    save(model(port, f"y = ConvInteger <{attributes}> (x, w, z)", weights, output="int32"), folder)
    exact = model(
        f"double{list(shape)} x",
        f"y = Conv <{attributes}> (x, w)",
        {"w": weights["w"].astype(float)},
        output="double",
    )
    [sums] = ReferenceEvaluator(exact).run(None, {"x": x.astype(float) - float(weights["z"])})
    write_data(folder, [x], [sums.astype(np.int32)])
    return folder


@pytest.mark.parametrize("isa", ["ALL", "AVX512_CORE", "AVX2_VNNI", "AVX2"])
@pytest.mark.parametrize("most", [127, 64])
def test_integer_sums_are_exact_on_every_kind_of_processor(tmp_path, monkeypatch, isa, most):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", isa)
    folders = [random_integer_conv(tmp_path / str(seed), seed, most) for seed in range(24)]
    assert_pass(folders)
    if most == 64 or (isa == "ALL" and HAS_VNNI):
        assert all(layers_in_8_bits(folder) == 1 for folder in folders)
    elif isa == "AVX2":
        assert layers_in_8_bits(folders[1]) == 0


def rounded(name, to, grid="t, u"):
    return f"{name}_q = QuantizeLinear ({name}, {grid}) {to} = DequantizeLinear ({name}_q, {grid}) "


def kinds_of_steps(folder):
    return [step.split()[0] for step in steps_of(folder)]


WEIGHTS = "v = DequantizeLinear <axis=0> (w, ws, wz) "
CONV = "Conv <pads=[1,1,1,1]>"


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_activations_stay_in_8_bits_through_silu_a_residual_a_pool_and_a_concat(tmp_path, dtype):
    """With a rounding after every operator, as ONNX Runtime writes it."""
    nodes = WEIGHTS + rounded("x", "a") + f"c1 = {CONV} (a, v, c) " + rounded("c1", "d", "s, z")
    nodes += "g = Sigmoid (d) " + rounded("g", "gate", "fine, z") + "m = Mul (d, gate) "
    nodes += rounded("m", "silu", "s, u") + "e = Add (silu, a) r = Relu (e) " + rounded("r", "sum")
    nodes += "p = MaxPool <kernel_shape=[3,3], pads=[1,1,1,1]> (sum) " + rounded("p", "pooled")
    nodes += "j = Concat <axis=1> (pooled, silu) " + rounded("j", "y")
    weights = grids(dtype) | filters(8, 8, 3, 3) | {"fine": np.float32(0.0077)}
    folder = written(tmp_path, quantized(IMAGE, nodes, weights))
    assert_same_but_for_near_ties(folder)
    steps = [kind for kind in kinds_of_steps(folder) if kind != "copy"]
    assert steps == ["mul-add", "conv", "lookup", "mul-add", "mul-add", "max", "lookup", "mul-add"]
    plan = (folder / "test_data_set_0/plan.txt").read_text()
    assert re.search(r"conv .*: UINT8.* -> UINT8", plan) and re.search(r"max .*: UINT8", plan)


@pytest.mark.parametrize(
    "ending",
    [
        "n = Relu (k)",
        "n = HardSigmoid (k)",
        "n = LeakyRelu <alpha=0.1> (k)",
        "n = Clip (k, s, six)",
        "n = HardSwish (k)",
        "e = Add (k, a) n = Relu (e)",
        "g = Sigmoid (k) m = Mul (k, g) n = Add (m, a)",
        "n = BatchNormalization (k, c, c, c, ws)",
    ],
)
def test_what_follows_a_convolution_fuses_into_it(tmp_path, ending):
    """With float weights, and roundings only before convolutions, as ModelOpt writes it."""
    nodes = "fq = QuantizeLinear <axis=0> (f, ws, wz) v = DequantizeLinear <axis=0> (fq, ws, wz) "
    nodes += rounded("x", "a") + f"k = {CONV} (a, v, c) {ending} " + rounded("n", "y")
    weights = grids(np.int8) | filters(8, 8, 3, 3) | {"u": np.int8(0), "six": np.float32(6)}
    weights["f"] = noise(8, 8, 3, 3).clip(-3, 3) / 25
    folder = written(tmp_path, quantized(IMAGE, nodes, weights))
    assert_same_but_for_near_ties(folder)
    assert layers_in_8_bits(folder) == 1
    assert [kind for kind in kinds_of_steps(folder) if kind not in ("copy", "mul-add")] == ["conv"]


def test_products_and_dynamic_forms_run_in_8_bits(tmp_path):
    protos = {name: operator_case(name, np.int8) for name in ("conv", "matmul", "gemm")}
    protos |= {name: quantized(*DYNAMIC_CASES[name]) for name in ("to_float", "dynamic_matmul")}
    for name, proto in protos.items():
        assert layers_in_8_bits(written(tmp_path / name, proto)) == 1, name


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
