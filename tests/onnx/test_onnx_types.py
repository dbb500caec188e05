"""Types that tensors lack give ONNX Runtime's result, or fail by name."""

import numpy as np
import onnx
import pytest
from backend_cases import assert_pass, every_backend, reference, run, write_data
from small_models import model, noise, save

LARGE = np.int64([16777217, -123456789, 1700000000123, 5, -7, 0])
SMALL = np.int64([100, 3, -7, 10, 255, 0])
PIXELS = np.float32([0, 1, 102, 127, 128, 255])
NAMES = {"int64": "int64", "float32": "float", "int32": "int32"}
CODES = {"int64": 7, "float": 1, "int32": 6, "bool": 9}


def through_double(x, nodes, output, **constants):
    """`nodes` make e of d, which is x as DOUBLE."""
    text = f"d = Cast <to=11> (x) {nodes} y = Cast <to={CODES[output]}> (e)"
    weights = {name: np.array(value) for name, value in constants.items()}
    return model(f"{NAMES[x.dtype.name]}[6] x", text, weights, output=output), x


def shape_by(nodes, **constants):
    """A shape of one size, worked out in DOUBLE from the input's 100."""
    text = f"s = Shape (x) d = Cast <to=11> (s) {nodes} n = Cast <to=7> (e) y = Slice (x, zero, n)"
    weights = {name: np.array(value) for name, value in constants.items()} | {"zero": [0]}
    return model("float[100] x", text, weights), noise(100)


def as_int16(nodes):
    text = f"s = Cast <to=5> (x) {nodes} y = Cast <to=6> (e)"
    return model("int32[6] x", text, output="int32"), np.int32([40000, -40000, 32767, 300, -5, 0])


RIGHT = {
    "there_and_back": through_double(LARGE, "e = Identity (d)", "int64"),
    "moved": through_double(
        LARGE, "c = Concat <axis=0> (d, k) e = Gather (c, i)", "int64", k=[1e12 + 1], i=[6, 2, 0]
    ),
    "offset": through_double(LARGE, "m = Max (d, k) e = Sub (m, k)", "float", k=1700000000001.0),
    "summed": through_double(LARGE, "m = Mul (d, k) e = ReduceSum (m)", "int64", k=3.0),
    "compared": through_double(LARGE, "e = Equal (d, k)", "bool", k=16777216.0),
    "divided": through_double(LARGE, "e = Div (d, k)", "int64", k=-10.0),
    "divided_down": through_double(LARGE, "q = Div (d, k) e = Floor (q)", "int64", k=7.0),
    "divided_up": through_double(LARGE, "q = Div (d, k) e = Ceil (q)", "int64", k=7.0),
    "scaled": through_double(LARGE, "e = Mul (d, k)", "float", k=1e-3),
    "halves": through_double(SMALL, "m = Mul (d, k) a = Add (m, k) e = Floor (a)", "int64", k=1.5),
    "normalised": through_double(
        PIXELS, "u = Div (d, k) c = Sub (u, m) e = Div (c, m)", "float", k=255.0, m=0.4
    ),
    "levels": through_double(PIXELS, "m = Mul (d, k) e = Round (m)", "int32", k=0.37),
    "unbounded_clip": through_double(PIXELS, "e = Clip (d, a, b)", "float", a=1.5, b=1e300),
    # 100 * 0.29 is just below 29, but not in FP32.
    "shape_scaled": shape_by("m = Mul (d, k) e = Floor (m)", k=0.29),
    "shape_by_least_scale": shape_by(
        "r = ReduceMin (k) c = Clip (r, , top) e = Mul (d, c)", k=[0.5, 0.29], top=0.9
    ),
    "int16_cast": as_int16("e = Identity (s)"),
    "int16_product": as_int16("e = Mul (s, s)"),
    "integer_power": (
        model("int64[6] x", "y = Pow (x, p)", {"p": [2.0]}, output="int64"),
        np.int64([4097, -94906265, 3, 0, 1, 2]),
    ),
}

REFUSED = {
    "large_halves": ('(node "e")', through_double(LARGE, "e = Add (d, k)", "int64", k=0.5)),
    "seconds_since": (
        '(node "e")',
        through_double(LARGE, "s = Mul (d, k) e = Sub (s, t)", "float", k=1e-3, t=1.7e9),
    ),
    "on_a_step": ('(node "y")', through_double(SMALL, "e = Mul (d, k)", "int64", k=0.29)),
    "cancelling": (
        '(node "e")',
        through_double(PIXELS, "a = Add (d, k) e = Sub (a, k)", "float", k=1e10),
    ),
    "compared_far_out": (
        '(node "e")',
        through_double(PIXELS, "a = Add (d, k) e = Greater (a, k)", "bool", k=1e10),
    ),
    "to_many_digits": ('(node "y")', through_double(PIXELS, "e = Mul (d, k)", "int64", k=1e7 + 1)),
    "overflowing": ('(node "p")', through_double(PIXELS, "p = Exp (d) e = Log (p)", "float")),
    "huge_constant": (
        '(node "m")',
        through_double(PIXELS, "m = Mul (d, k) e = Div (m, k)", "float", k=1e300),
    ),
}


@every_backend
def test_digits_are_kept(tmp_path, backend):
    for name, (proto, x) in RIGHT.items():
        write_data(tmp_path / name, [x], reference(save(proto, tmp_path / name), [x]))
    assert_pass([tmp_path / name for name in RIGHT], backend, "--rtol=1e-6", "--atol=1e-6")


@every_backend
@pytest.mark.parametrize("name", REFUSED)
def test_what_would_lose_them_fails_by_name(tmp_path, backend, name):
    node, (proto, x) = REFUSED[name]
    write_data(tmp_path, [x], reference(save(proto, tmp_path), [x]))
    (outcome,) = run([tmp_path], backend)
    assert f"{node}: DOUBLE is computed as FP32 here" in outcome.details


@every_backend
@pytest.mark.parametrize("raw", [True, False])
def test_bfloat16_is_widened(tmp_path, backend, raw):
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    # Beyond FP16's range.
    x, w = (noise(1, 3, 5, 5) * 1e6).astype(bfloat16), noise(4, 3, 3, 3).astype(bfloat16)
    nodes = "c = Conv (x, w) y = Relu (c)"
    wide = save(model("float[1,3,5,5] x", nodes, {"w": w.astype(np.float32)}), tmp_path / "wide")
    proto = model("bfloat16[1,3,5,5] x", nodes, output="bfloat16")
    values = w.tobytes() if raw else w.astype(np.float32).ravel()
    proto.graph.initializer.append(
        onnx.helper.make_tensor("w", onnx.TensorProto.BFLOAT16, w.shape, values, raw)
    )
    save(proto, tmp_path)
    write_data(tmp_path, [x], reference(wide, [x.astype(np.float32)]))
    assert_pass([tmp_path], backend, "--peak_tol=1e-6")


@every_backend
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_resized_bytes_round_and_saturate(tmp_path, backend, dtype, mode):
    def resize(name):
        nodes = f'y = Resize <mode="{mode}"> (x, , , s)'
        return model(f"{name}[1,3,6,8] x", nodes, {"s": [1, 3, 12, 4]}, output=name)

    # Doubling and halving have weights of few binary places, so FP32 holds the sums exactly.
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).choice([limits.min, 7, limits.max], (1, 3, 6, 8)).astype(dtype)
    (exact,) = reference(save(resize("float"), tmp_path / "wide"), [x.astype(np.float32)])
    save(resize(dtype), tmp_path)
    write_data(tmp_path, [x], [exact.round().clip(limits.min, limits.max).astype(dtype)])
    assert_pass([tmp_path], backend)
