"""A batch gives each frame what it gets alone, or the model is said not to be batchable."""

import numpy as np
import pytest
from backend_cases import assert_pass, every_backend, reference, run, write_data
from small_models import inputs_for, model, noise, save

ONE = "float[1,4,6,6] x"
ANY = "float[n,4,6,6] x"
ATTENTION = (
    "r = Reshape (x, split) t = Transpose <perm=[2,0,1,3]> (r) q = Gather (t, first)"
    " k = Gather (t, second) u = Transpose <perm=[0,2,1]> (k) p = MatMul (q, u) y = Softmax (p)"
)
PARTS = {"first": np.array(0), "second": np.array(1)}

BATCHABLE = {
    "baked_reshape": model(
        ONE,
        "c = Conv (x, w) r = Reshape (c, s) y = Gemm (r, m, b)",
        {"w": (2, 4, 3, 3), "s": [1, -1], "m": (32, 5), "b": (5,)},
    ),
    "softmax_over_axis_0": model(ONE, "y = Softmax <axis=0> (x)"),
    "mean_of_everything": model(ONE, "m = ReduceMean <keepdims=0> (x) y = Sub (x, m)"),
    "batch_axis_dropped": model(
        ONE,
        "s = Squeeze (x) t = Transpose (s) m, i = TopK <axis=0> (t, k) g = GatherElements (t, i)"
        " a = Add (g, m) y = Unsqueeze (a, zero)",
        {"k": [2], "zero": [0]},
    ),
    "channels_as_images": model(
        ONE,
        "r = Reshape (x, a) c = Conv (r, w) y = Reshape (c, b)",
        {"a": [4, 1, 6, 6], "w": (2, 1, 3, 3), "b": [1, 8, 4, 4]},
    ),
    "constant_joined": model(ONE, "y = Concat <axis=1> (c, x)", {"c": (1, 2, 6, 6)}),
    "constant_on_the_left": model(
        "float[1,6] x", "t = Transpose (x) p = MatMul (w, t) y = Transpose (p)", {"w": (3, 6)}
    ),
    "row_times_own_matrix": model(
        "float[1,4] x", "t = Transpose (x) o = Mul (t, x) y = MatMul (x, o)"
    ),
    "table_looked_up": model(ONE, "i = ArgMax <axis=1> (x) y = Gather (t, i)", {"t": (4, 3)}),
    "upsampled": model(ONE, "y = Resize (x, , s)", {"s": [1.0, 1, 2, 2]}),
    "constant_output": model(ONE, "y = Identity (c)", {"c": (1, 3)}),
    "attention": model(ONE, ATTENTION, {"split": [1, 8, 2, 9]} | PARTS),
    "two_inputs": model(f"{ONE}, float[1,6] z", "y = Mul (x, z)"),
    "open_attention": model(ANY, ATTENTION, {"split": [0, 8, 2, 9]} | PARTS),
    "open_with_token": model(
        ANY,
        "n = Shape <end=1> (x) s = Concat <axis=0> (n, ones) e = Expand (t, s)"
        " y = Concat <axis=1> (e, x)",
        {"t": (1, 1, 6, 6), "ones": [1, 1, 1]},
    ),
    "open_windows": model(
        ANY,
        "r = Reshape (x, a) s = Softmax (r) y = Reshape (s, b)",
        {"a": [-1, 36], "b": [-1, 4, 36]},
    ),
    "declared_open_but_baked": model(ANY, "y = Reshape (x, s)", {"s": [1, 144]}),
}


@every_backend
def test_each_frame_gets_its_own_result(tmp_path, backend):
    for name, proto in BATCHABLE.items():
        path = save(proto, tmp_path / name)
        frames = [inputs_for(proto, seed, n=1) for seed in range(5)]
        results = [reference(path, frame) for frame in frames]
        joined = (list(map(np.concatenate, zip(*each, strict=True))) for each in (frames, results))
        write_data(path.parent, *joined)
    for outcome in assert_pass([tmp_path / name for name in BATCHABLE], backend):
        assert "; batchable" in outcome.details


def with_count(nodes):
    """A model whose nodes may use n, the number of frames."""
    numbers = {"zero": [0], "one": [1], "two": [2], "three": [3], "five": [5]}
    return model(ANY, f"n = Shape <end=1> (x) {nodes}", numbers)


@pytest.mark.parametrize(
    ("proto", "reason"),
    [
        (model(ANY, "y = Softmax <axis=0> (x)"), 'node "y" works across the frames'),
        (model(ANY, "m = ReduceMean (x) y = Sub (x, m)"), 'node "m" works across the frames'),
        (model(ANY, "f = Flatten (x) y = Gemm <transB=1> (f, f)"), "works across the frames"),
        (model(ANY, "y = Reshape (x, s)", {"s": [1, -1]}), "does not count the frames"),
        (model(ANY, "y = Transpose <perm=[1,0,2,3]> (x)"), "is not a batch of 1"),
        (model(ANY, "y = Squeeze (x)"), "is not a batch of 1"),
        (model(ANY, "n = Size (x) f = Cast <to=1> (n) y = Div (x, f)"), "the size of the batch"),
        (
            model(
                "float[n,1] x",
                "s = Shape (x) o = ConstantOfShape <value=float[1] {1}> (s) c = CumSum (o, zero)"
                " y = Add (x, c)",
                {"zero": np.array(0)},
            ),
            "its place there",
        ),
        (with_count("m = Min (n, two) f = Cast <to=1> (m) y = Mul (x, f)"), "in a batch of 2"),
        (with_count("m = Max (n, three) f = Cast <to=1> (m) y = Mul (x, f)"), "in a batch of 32"),
        (with_count("f = Cast <to=1> (n) s = Squeeze (f) y = Clip (x, , s)"), "size of the batch"),
        (with_count("e = Add (n, one) y = Slice (x, n, e, three)"), "size of the batch"),
        (
            with_count(
                "a = Relu (x) c = Equal (n, one) y = If (c) <then_branch = t () => (p)"
                " { p = Identity (a) }, else_branch = e () => (q) { q = Identity (x) }>"
            ),
            "size of the batch",
        ),
        (with_count("y = Slice (x, zero, three, zero)"), "works across the frames"),
        (model(ONE, "y = Squeeze (x)"), "is not a batch of 1"),
        (model("float[2,4] x", "y = Relu (x)"), "has no batch axis"),
    ],
)
def test_a_model_that_cannot_be_batched_keeps_its_meaning(tmp_path, proto, reason):
    inputs = inputs_for(proto, n=4)
    write_data(tmp_path, inputs, reference(save(proto, tmp_path), inputs))
    (outcome,) = assert_pass([tmp_path])
    assert "not batchable" in outcome.details
    assert reason in outcome.details


def test_a_dependence_on_one_batch_size_is_found_when_that_size_comes(tmp_path):
    proto = with_count("e = Equal (n, five) f = Cast <to=1> (e) y = Add (x, f)")
    for frames in (4, 5):
        inputs = inputs_for(proto, n=frames)
        path = save(proto, tmp_path / str(frames))
        write_data(path.parent, inputs, reference(path, inputs))
    four, five = run([tmp_path / "4", tmp_path / "5"])
    assert four.verdict == "PASS"
    assert five.details.startswith("in a batch of 5, a frame's result depends on the size")


def test_it_refuses_another_batch_size(tmp_path):
    save(model(ONE, "y = Squeeze (x)"), tmp_path)
    write_data(tmp_path, [noise(2, 4, 6, 6)], [])
    (outcome,) = run([tmp_path])
    assert outcome.details == 'the input "x" is FP32 [2, 4, 6, 6]; it must be FP32 [1, 4, 6, 6]'


def test_open_sizes_are_planned_for_each_shape(tmp_path):
    proto = model(
        "float[n,3,h,w] x",
        "c = Conv <strides=[2,2]> (x, w) a = Shape <end=2> (c) b = Shape <start=2> (x)"
        ' s = Concat <axis=0> (a, b) y = Resize <mode="linear"> (c, , , s)',
        {"w": (5, 3, 3, 3)},
    )
    path = save(proto, tmp_path)
    for index, shape in enumerate([(1, 3, 9, 12), (2, 3, 20, 7)]):
        write_data(tmp_path, [noise(*shape)], reference(path, [noise(*shape)]), index)
    (outcome,) = assert_pass([tmp_path])
    assert outcome.details.endswith("; batchable; [-1, 5, -1, -1]")
