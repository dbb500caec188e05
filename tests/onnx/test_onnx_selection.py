"""NonZero and NonMaxSuppression, and the operators that follow them."""

import numpy as np
import pytest
from backend_cases import assert_pass, every_backend, run, write_case, write_data
from small_models import model, noise, save

CONSTANTS = {
    "zero": np.float32(0),
    "first": np.int64(0),
    "last": np.int64(-1),
    "hundred": np.int64(100),
    "l0": [0],
    "l1": [1],
    "l2": [2],
    "l3": [3],
    "l4": [4],
    "l5": [5],
    "minus": [-1],
    "column": [-1, 1],
    "cube": [-1, 2, 2],
    "fixed": [1, 5, 4],
    "halves": [2, 2],
}
# r is the n rows of x whose s is positive, v those values of s, and i their indices.
FILTER = """
    g = Greater (s, zero) z = NonZero (g) t = Transpose (z) i = Squeeze (t, l1)
    r = GatherND (x, t) v = Gather (s, i) h = Shape (r) n = Slice (h, l0, l1)
"""
AT_MOST_THREE = "c = Concat <axis=0> (l3, n) k = ReduceMin (c) "
# The second branch alone would fail where there are no rows.
UNLESS_EMPTY = """
    k = Equal (n, l0)
    y = If <then_branch = none () => (float[] a) { a = Slice (x, l0, l0) },
            else_branch = some () => (float[] b) { e = Gather (r, last) b = Sub (r, e) }> (k)
"""
FOLLOWERS = {
    "rows": "y = Identity (r)",
    "arithmetic": "c = Reshape (v, column) m = Mul (r, c) y = Sigmoid (m)",
    "transposed": "y = Transpose (r)",
    "unsqueezed": "y = Unsqueeze (r, l0)",
    "flattened": "y = Reshape (r, minus)",
    "flattened_to_rows": "c = Reshape (r, cube) y = Flatten (c)",
    "flattened_to_one_row": "y = Flatten <axis=-2> (r)",
    "reshaped": "y = Reshape (r, cube)",
    "reshaped_by_its_size": "k = Concat <axis=0> (l1, n, l4) y = Reshape (r, k)",
    "reshaped_by_another_axis": "w = Slice (h, l1, l2) k = Concat <axis=0> (minus, w)"
    " y = Reshape (r, k)",
    "expanded": "c = Unsqueeze (v, l1) k = Concat <axis=0> (l2, n, l3) y = Expand (c, k)",
    "sliced": "y = Slice (r, l2, l5, l0)",
    "split_and_joined": "a, b = Split <axis=1> (r, halves) y = Concat <axis=1> (b, a, r)",
    "reduced": "e = Unsqueeze (r, l0) m = ReduceMax <keepdims=0> (e, l0) y = ReduceSum (m, l1)",
    "column": "y = Gather <axis=1> (r, last)",
    "no_columns": "e = Slice (x, l0, l0, l1) k = GatherND (e, t) y = Concat <axis=1> (r, k)",
    "size": "k = Size (r) y = Cast <to=1> (k)",
    "filtered_again": "c = Gather <axis=1> (r, first) p = Less (c, zero) q = NonZero (p)"
    " y = Gather (r, q)",
    "two_counts": "p = NonZero (g) q = Squeeze (p, l0) w = Gather (s, q) y = Add (v, w)",
    "two_coordinates": "p = Less (x, zero) q = NonZero (p) u = Transpose (q) y = GatherND (x, u)",
    "integer_divisors": "b = Greater (v, zero) k = Cast <to=7> (b) d = Div (hundred, k)"
    " y = Cast <to=1> (d)",
    "padded": "k = Concat <axis=0> (l1, l0, l2, l1) y = Pad (r, k)",
    "padded_to_a_fixed_size": "b = Slice (r, l0, l5) e = Shape <end=1> (b) d = Sub (l5, e)"
    " k = Concat <axis=0> (l0, l0, d, l0) p = Pad (b, k) y = Reshape (p, fixed)",
    "joined": "b = Slice (r, l1, l3) y = Concat <axis=0> (r, b, r)",
    "joined_to_a_fixed_size": "y = Concat <axis=0> (x, r, x)",
    "joined_on_a_later_axis": "e = Transpose (r) y = Concat <axis=-1> (e, e)",
    "summed": "y = ReduceSum (r, l0)",
    "multiplied": "y = ReduceProd <keepdims=0> (r, l0)",
    "scaled_by_its_extremes": "e = Neg (v) a = ReduceMax (e) b = ReduceMin (v) c = Mul (a, b)"
    " y = Mul (v, c)",
    "filled": "y = ConstantOfShape <value=float[1] {7}> (h)",
    "best": AT_MOST_THREE + "e = Neg (v) b, j = TopK (e, k) y = Gather (r, j)",
    "worst": AT_MOST_THREE + "y, j = TopK <largest=0> (v, k)",
    "best_integers": AT_MOST_THREE + "e = Neg (i) b, j = TopK (e, k) y = Cast <to=1> (b)",
    "best_of_each_row": "y, j = TopK (r, l2)",
    "unless_empty": UNLESS_EMPTY,
}


def follower(nodes):
    return model("float[9,4] x, float[9] s", FILTER + nodes, CONSTANTS)


def some_all_and_none():
    return [[noise(9, 4), noise(9) + shift] for shift in np.float32([0, 1, 9, -9])]


@every_backend
def test_operators_that_follow(tmp_path, backend):
    sets = some_all_and_none()
    # ONNX Runtime cannot reshape an empty tensor to a shape with both 0 and -1.
    assert_pass(
        [
            write_case(tmp_path / name, follower(nodes), *sets[: 3 if "reshaped_by" in name else 4])
            for name, nodes in FOLLOWERS.items()
        ],
        backend,
    )


@every_backend
def test_indices_count_from_the_true_end_and_are_checked(tmp_path, backend):
    proto = follower("y = Gather (r, last)")
    *some, none = some_all_and_none()
    assert_pass([write_case(tmp_path / "some", proto, *some)], backend)
    save(proto, tmp_path)
    write_data(tmp_path, none, [noise(4)])
    assert "an index is out of range" in run([tmp_path], backend)[0].details


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ("y, j = TopK (v, l1)", "k is more than the axis's size"),
        (
            UNLESS_EMPTY.replace(" y = ", " w = ") + "y = Gather (r, last)",
            "an index is out of range",
        ),
    ],
    ids=["TopK", "after an If"],
)
def test_too_few_elements_fail_the_run(tmp_path, nodes, problem):
    *some, none = some_all_and_none()
    assert_pass([write_case(tmp_path / "some", follower(nodes), *some)])
    save(follower(nodes), tmp_path)
    write_data(tmp_path, none, [noise(4)])
    assert problem in run([tmp_path])[0].details


def test_counts_that_differ_fail_the_run(tmp_path):
    nodes = "p = Not (g) q = NonZero (p) u = Squeeze (q, l0) w = Gather (s, u) y = Add (v, w)"
    save(follower(nodes), tmp_path)
    write_data(tmp_path, some_all_and_none()[0], [noise(4)])
    assert 'Add (node "y"): a size that depends on values' in run([tmp_path])[0].details


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceMean (r, l0)",
        "y = Concat <axis=1> (x, r)",
        "y = Split <num_outputs=1> (r)",
        "y = Add (r, x)",
        "y = Softmax <axis=0> (r)",
        "y = Slice (r, minus, l5)",
        "y = Squeeze (r)",
        "e = Transpose (r) y = Flatten <axis=0> (e)",
        "b = Slice (r, l0, l5) y = Reshape (b, fixed)",
        "e = Transpose (r) y = Reshape (e, minus)",
        "c = Unsqueeze (v, l1) y = Add (c, v)",
        "k = Sub (l5, n) y = ConstantOfShape (k)",
        UNLESS_EMPTY.replace("Slice (x, l0, l0)", "Slice (x, l0, l1)"),
    ],
)
def test_what_has_no_rule_is_refused(tmp_path, nodes):
    save(follower(nodes), tmp_path)
    write_data(tmp_path, some_all_and_none()[0], [noise(4)])
    outcome = run([tmp_path])[0]
    assert outcome.verdict == "REFUSED"
    assert '(node "y")' in outcome.details


def test_the_nonzeros_of_a_constant_are_a_constant(tmp_path):
    nodes = "z = NonZero (k) a = Reshape (z, l2) y = ReduceSum (x, a)"
    proto = model("float[2,3,4] x", nodes, {"k": [7, 0, 7], "l2": [2]})
    assert_pass([write_case(tmp_path, proto, [noise(2, 3, 4)])])


def suppression(pictures, classes, boxes, most, tail="y = Identity (k)", centres=0):
    return model(
        f"float[{pictures},{boxes},4] b, float[{pictures},{classes},{boxes}] s",
        f"k = NonMaxSuppression <center_point_box={centres}> (b, s, most, iou, least) {tail}",
        {"most": [most], "iou": [0.3], "least": [0.0], "l0": [0], "l300": [300]},
        output="int64",
    )


@every_backend
@pytest.mark.parametrize(
    ("pictures", "classes", "most", "centres"), [(1, 1, 2**63 - 1, 0), (2, 3, 5, 0), (1, 2, 99, 1)]
)
def test_suppression(tmp_path, backend, pictures, classes, most, centres):
    boxes = noise(pictures, 61, 4)
    scores = noise(pictures, classes, 61)
    sets = [[abs(boxes) if centres else boxes, scores + shift] for shift in np.float32([0, 9, -9])]
    proto = suppression(pictures, classes, 61, most, centres=centres)
    assert_pass([write_case(tmp_path, proto, *sets)], backend)


@every_backend
def test_too_many_boxes_fail_only_if_they_would_show(tmp_path, backend):
    corners = np.arange(5000, dtype=np.float32)[None, :, None] * 2
    apart = [corners + np.float32([0, 0, 1, 1]), noise(1, 1, 5000) + 9]
    first = suppression(1, 1, 5000, 5000, "y = Slice (k, l0, l300)")
    limited = suppression(1, 1, 5000, 700)
    folders = [write_case(tmp_path / "a", first, apart), write_case(tmp_path / "b", limited, apart)]
    assert_pass(folders, backend)

    # The few boxes that would be kept are not all among the best 4096.
    stacked = [np.where(apart[1][0, 0, :, None] > 7, apart[0][:, :1], apart[0]), apart[1]]
    whole = write_case(tmp_path / "c", suppression(1, 1, 5000, 5000), apart)
    for outcome in run([whole, write_case(tmp_path / "d", first, stacked)], backend):
        assert "export the model with a higher threshold" in outcome.details
