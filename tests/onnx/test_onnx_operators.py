"""What the node tests leave out: older opsets, odd geometry, and faults that other engines had."""

import itertools

import numpy as np
import pytest
from backend_cases import assert_pass, every_backend, reference, write_data
from small_models import inputs_for, model, noise, save

IMAGE = "float[2,8,10,7] x"
NORM = {"s": (8,), "b": (8,), "m": (8,), "v": np.linspace(0.5, 2, 8, dtype=np.float32)}


def conv(attributes, weights=(8, 8, 3, 3), x=IMAGE):
    return model(x, f"y = Conv <{attributes}> (x, w, b)", {"w": weights, "b": weights[:1]})


CASES = {
    "same_upper_stride": conv('auto_pad="SAME_UPPER", strides=[2,2]'),
    "same_lower_stride": conv('auto_pad="SAME_LOWER", strides=[2,3]', (8, 8, 4, 2)),
    "asymmetric_pads": conv("pads=[0,1,2,3]"),
    "depthwise_multiplier": conv("group=8", (24, 1, 3, 3)),
    "kernel_larger_than_input": conv("pads=[2,2,2,2]", (8, 8, 5, 5), "float[1,8,2,3] x"),
    "conv_1d": conv("strides=[2]", (4, 8, 3), "float[2,8,11] x"),
    "conv_3d": conv("pads=[1,0,1,0,1,1]", (4, 3, 2, 3, 3), "float[1,3,4,5,6] x"),
    "pad_then_conv": model(
        IMAGE,
        "t = Pad (x, p) c = Conv <pads=[1,0,0,1], strides=[2,2]> (t, w) y = Relu (c)",
        {"p": [0, 0, 2, 1, 0, 0, 0, 3], "w": (8, 8, 3, 3)},
    ),
    "norm_with_second_consumer": model(
        IMAGE,
        "c = Conv (x, w) n = BatchNormalization (c, s, b, m, v)"
        " p = MaxPool <kernel_shape=[3,3], pads=[1,1,1,1]> (c) y = Add (n, p)",
        {"w": (8, 8, 1, 1)} | NORM,
    ),
    "standardised_weights": model(
        IMAGE,
        "n, p, q = BatchNormalization <training_mode=1> (w, s, b, m, v) r = Reshape (n, shape)"
        " y = Conv (x, r)",
        {"w": (1, 8, 72), "shape": [8, 8, 3, 3]} | NORM,
    ),
    # As tf2onnx writes it: bytes in, channels last, and shapes worked out in INT32.
    "channels_last_export": model(
        "uint8[2,9,9,8] x",
        "f = Cast <to=1> (x) d = Mul (f, k) t = Transpose <perm=[0,3,1,2]> (d)"
        " c = Conv <pads=[0,0,1,1], strides=[2,2]> (t, w) u = Transpose <perm=[0,2,3,1]> (c)"
        " a = Add (u, b) r = Relu (a) g = ReduceMean <axes=[1,2]> (r) e = Mul (r, g)"
        " j = Concat <axis=3> (e, u) s = Shape (j) n = Cast <to=6> (s) h = Slice (n, zero, one)"
        " z = Concat <axis=0> (h, rest) l = Cast <to=7> (z) y = Reshape (j, l)",
        {"k": [1 / 255], "w": (8, 8, 3, 3), "b": (8,), "zero": [0], "one": [1]}
        | {"rest": np.array([-1], np.int32)},
        opset=13,
    ),
    "conv_add_clip": model(
        IMAGE,
        "c = Conv (x, w) a = Add (c, b) y = Clip <min=0.0, max=0.5> (a)",
        {"w": (8, 8, 3, 3), "b": (8, 1, 1)},
        opset=7,
    ),
    "maxpool_last_window": model(
        "float[1,4,5,6] x",
        "y = MaxPool <kernel_shape=[2,3], strides=[2,2], pads=[1,0,1,0], ceil_mode=1> (x)",
    ),
    "maxpool_of_negatives": model(
        IMAGE, "a = Abs (x) n = Neg (a) y = MaxPool <kernel_shape=[3,3], pads=[1,1,1,1]> (n)"
    ),
    "maxpool_int8": model("int8[1,3,6,6] x", "y = MaxPool <kernel_shape=[2,2]> (x)", output="int8"),
    "maxpool_with_unread_indices": model(IMAGE, "y, i = MaxPool <kernel_shape=[2,2]> (x)"),
    "average_ceil_with_pads": model(
        IMAGE,
        "y = AveragePool <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1,"
        " count_include_pad=1> (x)",
    ),
    "depth_to_space_crd": model(
        "float[1,18,3,2] x", 'y = DepthToSpace <blocksize=3, mode="CRD"> (x)'
    ),
    "softmax_flattens": model(IMAGE, "y = Softmax <axis=2> (x)", opset=11),
    "upsample_7": model(IMAGE, "y = Upsample <scales=[1.0,1.0,2.0,3.0]> (x)", opset=7),
    "upsample_9": model(IMAGE, 'y = Upsample <mode="linear"> (x, s)', {"s": [1, 1, 2, 1.5]}, 9),
    "resize_10": model(IMAGE, "y = Resize (x, s)", {"s": [1, 1, 0.6, 1.7]}, 10),
    "resize_channels_last": model(
        IMAGE, 'y = Resize <mode="linear"> (x, , , s)', {"s": [2, 13, 5, 7]}
    ),
    "resize_trilinear": model(
        "float[1,2,3,4,5] x", 'y = Resize <mode="linear"> (x, , , s)', {"s": [1, 2, 5, 7, 3]}
    ),
    "slice_7": model(IMAGE, "y = Slice <starts=[1,-5], ends=[99,-1], axes=[1,3]> (x)", opset=7),
    "slice_backwards": model(
        IMAGE, "y = Slice (x, s, e, a, t)", {"s": [-1], "e": [-(2**63)], "a": [2], "t": [-3]}
    ),
    "pad_7": model(IMAGE, "y = Pad <pads=[0,1,0,2,0,0,3,0], value=1.5> (x)", opset=7),
    "pad_crops": model(IMAGE, "y = Pad (x, p)", {"p": [0, 0, -2, 1, 0, -1, 3, -2]}),
    "pad_reflect": model(IMAGE, 'y = Pad <mode="reflect"> (x, p)', {"p": [0, 0, 1, 3, 0, 0, 2, 1]}),
    "split_7": model(IMAGE, "a, y, c = Split <axis=1, split=[1,5,2]> (x)", opset=7),
    "top_k_7": model(IMAGE, "y, i = TopK <k=3, axis=2> (x)", opset=7),
    "squeezes_7": model(
        IMAGE, "u = Unsqueeze <axes=[4,0]> (x) y = Squeeze <axes=[4]> (u)", opset=7
    ),
    "gather_scattered": model(
        IMAGE, "y = Gather <axis=1> (x, i)", {"i": [3, 0, -1, 5, 5, 2, 7, 0]}
    ),
    "prelu_by_channel": model(IMAGE, "y = PRelu (x, s)", {"s": (8, 1, 1)}),
    "cast_wraps": model("int64[40] x", "y = Cast <to=3> (x)", output="int8"),
    "cast_truncates": model("float[40] x", "y = Cast <to=6> (x)", output="int32"),
    "einsum": model(
        "float[2,3,4,5,6] x, float[2,7,3,4] t", 'y = Einsum <equation="bmchw,bnmc->bmhwn"> (x, t)'
    ),
    "doubles_inside": model(
        IMAGE, "d = Cast <to=11> (x) m = Mul (d, k) y = Cast <to=1> (m)", {"k": np.array(0.1)}
    ),
    "nodes_out_of_order": model(IMAGE, "y = Add (r, s) s = Sigmoid (r) r = Relu (x)"),
    "unsupported_but_unneeded": model(IMAGE, "y = Relu (x) z = Unique (x)"),
    "input_as_output": model(IMAGE, "y = Identity (x)"),
    "empty_part": model(IMAGE, "e = Slice (x, z, z) y = Concat <axis=0> (e, x)", {"z": [0]}),
    "empty_output": model(IMAGE, "y = Slice (x, z, z, a)", {"z": [0], "a": [3]}),
    "branch_on_shape": model(
        IMAGE,
        "n = Size (x) c = Equal (n, k) y = If (c)"
        " <then_branch = a () => (float[] p) { p = Relu (x) },"
        " else_branch = b () => (float[] q) { q = Neg (x) }>",
        {"k": np.array(5)},
    ),
}

for mode, rounding, (index, target) in itertools.product(
    ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"],
    ["floor", "ceil", "round_prefer_floor", "linear"],
    enumerate([[2, 8, 20, 21], [2, 8, 1, 16], [1, 1, 0.6, 1.3]]),
):
    how = 'mode="linear"' if rounding == "linear" else f'nearest_mode="{rounding}"'
    CASES[f"resize_{mode}_{rounding}_{index}"] = model(
        IMAGE,
        f'y = Resize <{how}, coordinate_transformation_mode="{mode}"> '
        + ("(x, , t)" if index == 2 else "(x, , , t)"),
        {"t": target},
    )

for index, (attributes, shape, groups) in enumerate(
    [
        ("strides=[2,2]", (8, 4, 2, 2), 1),
        ("strides=[2,2], pads=[1,1,1,1]", (8, 3, 4, 4), 1),
        ("strides=[2,3], pads=[1,0,1,2], output_padding=[1,0]", (8, 5, 3, 3), 1),
        ("strides=[3,4], output_padding=[2,1]", (8, 2, 1, 2), 1),
        ("strides=[2,2], pads=[5,4,6,0]", (8, 2, 3, 2), 1),
        ("strides=[2,3], dilations=[3,2], pads=[2,1,0,3]", (8, 2, 3, 4), 2),
        ("strides=[4,4], pads=[2,2,2,2]", (8, 1, 8, 8), 8),
        ('strides=[2,2], auto_pad="SAME_LOWER"', (8, 2, 3, 5), 1),
        ("pads=[1,0,0,2]", (8, 2, 3, 3), 4),
        ("strides=[2,1,2], pads=[1,0,0,0,1,1]", (8, 2, 3, 2, 4), 2),
    ]
):
    CASES[f"transposed_{index}"] = model(
        IMAGE if len(shape) == 4 else "float[2,8,3,4,5] x",
        f"y = ConvTranspose <{attributes}, group={groups}> (x, w, b)",
        {"w": shape, "b": (shape[1] * groups,)},
    )


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("operators")
    for name, proto in CASES.items():
        inputs = inputs_for(proto)
        write_data(root / name, inputs, reference(save(proto, root / name), inputs))
    return [root / name for name in CASES]


@every_backend
@pytest.mark.parametrize("rewrites", ["--rewrites", "--norewrites"])
def test_matches_onnx_runtime(folders, backend, rewrites):
    assert_pass(folders, backend, rewrites)


@every_backend
def test_same_padding_follows_the_dilated_kernel(tmp_path, backend):
    # ONNX Runtime refuses this, so it is given the pads.
    explicit = save(conv("dilations=[2,3], pads=[2,3,2,3]"), tmp_path / "explicit")
    save(conv('dilations=[2,3], auto_pad="SAME_UPPER"'), tmp_path)
    x = noise(2, 8, 10, 7)
    write_data(tmp_path, [x], reference(explicit, [x]))
    assert_pass([tmp_path], backend)


@every_backend
def test_nearest_ties_are_exact(tmp_path, backend):
    resize = 'y = Resize <nearest_mode="round_prefer_ceil"> (x, , , s)'
    save(model("float[1,1,14,8] x", resize, {"s": [1, 1, 9, 2]}), tmp_path)
    x = noise(1, 1, 14, 8)
    rows, columns = (
        (2 * np.arange(out) + 1) * size // (2 * out) for size, out in [(14, 9), (8, 2)]
    )
    write_data(tmp_path, [x], [x[:, :, rows][..., columns]])
    assert_pass([tmp_path], backend)


@every_backend
def test_fp16_model(tmp_path, backend):
    nodes = (
        "c = Conv (x, w) n = BatchNormalization (c, s, b, m, v) e = Selu (n)"
        " p = Pad (e, pads) y = ReduceL2 (p, axes)"
    )
    halves = {"w": noise(8, 8, 3, 3) * 8} | {name: noise(8) ** 2 + 0.5 for name in NORM}
    integers = {"pads": [0, 0, 1, 1, 0, 0, 1, 1], "axes": [2, 3]}

    def typed(name, dtype):
        weights = {key: value.astype(np.float16).astype(dtype) for key, value in halves.items()}
        return model(f"{name}[2,8,10,7] x", nodes, weights | integers, output=name)

    x = noise(2, 8, 10, 7).astype(np.float16)
    (y,) = reference(save(typed("float", np.float32), tmp_path / "wide"), [x.astype(np.float32)])
    assert y.max() ** 2 > np.finfo(np.float16).max.item()  # The sum of squares must not be FP16.
    save(typed("float16", np.float16), tmp_path)
    write_data(tmp_path, [x], [y.astype(np.float16)])
    assert_pass([tmp_path], backend, "--rtol=5e-3")
