"""Faults that show only when a network runs, and the models that are spared the checks."""

import numpy as np
import pytest
from backend_cases import assert_pass, every_backend, reference, run, steps_of, write_data
from small_models import model, noise, save

X = noise(1, 3, 4)
LOOK_UPS = {
    "Gather": ("int64[1,2] i", "y = Gather <axis=1> (x, i)", [[-3, 2]]),
    "GatherElements": ("int32[1,1,2] i", "y = GatherElements <axis=1> (x, i)", [[[-3, 2]]]),
    "GatherND": ("int64[1,1,2] i", "y = GatherND <batch_dims=1> (x, i)", [[[2, -4]]]),
    "ScatterElements": (
        "int64[1,3,4] i",
        "y = ScatterElements <axis=1> (x, i, x)",
        [[[0] * 4, [-1] * 4, [1] * 4]],
    ),
}


def outcome_of(folder, proto, inputs, *flags):
    save(proto, folder)
    write_data(folder, inputs, [X])
    return run([folder], *flags)[0]


@every_backend
@pytest.mark.parametrize("op", LOOK_UPS)
def test_an_index_out_of_range_fails_by_name(tmp_path, backend, op):
    port, nodes, indices = LOOK_UPS[op]
    proto = model(f"float[1,3,4] x, {port}", nodes)
    good = np.array(indices, port[:5])
    write_data(tmp_path, [X, good], reference(save(proto, tmp_path), [X, good]))
    assert_pass([tmp_path], backend)

    for index in (3, -4, np.iinfo(good.dtype).min, np.iinfo(good.dtype).max):
        bad = good.copy()
        bad.flat[0] = index
        outcome = outcome_of(tmp_path / str(index), proto, [X, bad], backend)
        assert f'{op} (node "y"): an index is out of range' in outcome.details
        assert "from -3 to 2" in outcome.details


@pytest.mark.parametrize(
    ("nodes", "indices"),
    [
        ("y = GatherElements <axis=1> (x, i)", [[[3]]]),
        ("y = GatherND (x, i)", [[0, 3]]),
        ("y = ScatterND (x, i, u)", [[0, 3]]),
        ('y = ScatterND <reduction="add"> (x, i, u)', [[0, 3]]),
    ],
)
def test_a_constant_index_out_of_range_is_refused(tmp_path, nodes, indices):
    proto = model("float[1,3,4] x", nodes, {"i": indices, "u": (1, 4)})
    assert "an index is 3; the axis has 3 elements" in outcome_of(tmp_path, proto, [X]).details


@every_backend
@pytest.mark.parametrize("op", ["Div", "Mod", "Mod <fmod=1>"])
def test_an_integer_divided_by_zero_fails_by_name(tmp_path, backend, op):
    proto = model("int32[3] a, int32[3] b", f"y = {op} (a, b)", output="int32")
    a = np.int32([7, -7, 0])
    good = [a, np.int32([2, 3, -1])]
    write_data(tmp_path, good, reference(save(proto, tmp_path), good))
    assert_pass([tmp_path], backend)
    outcome = outcome_of(tmp_path / "zero", proto, [a, np.int32([2, 0, 1])], backend)
    assert '(node "y"): an integer is divided by zero' in outcome.details


BEST = "v, i = TopK <axis=1> (x, k)"
# PyTorch's index // 4.
FLOOR_DIVIDE = (
    "q = Div (i, four) a = Less (i, zero) b = Less (four, zero) signs = Xor (a, b)"
    " r = Mod (i, four) e = Equal (r, zero) n = Not (e) fix = And (signs, n)"
    " one = Cast <to=7> (fix) j = Sub (q, one)"
)


@pytest.mark.parametrize(
    ("nodes", "is_proved"),
    [
        (f"{BEST} j = Div (i, four)", True),
        (f"{BEST} j = Mod (i, three)", True),
        (f"{BEST} {FLOOR_DIVIDE}", True),
        (f"{BEST} f = Cast <to=1> (i) q = Div (f, fourth) j = Cast <to=7> (q)", True),
        ("i = Cast <to=7> (x) j = Clip (i, zero, k)", True),
        ("i = ArgMax <axis=1> (x) q = Div (i, four) j = Neg (q)", True),
        (f"{BEST} j = Div (i, three)", False),
        (f"{BEST} j = Mod (i, four)", False),
        (f"{BEST} q = Div (i, four) j = Add (q, k)", False),
        ("i = Cast <to=7> (x) j = Min (i, k)", False),
        ("i = Cast <to=7> (x) a = Abs (i) j = Min (a, k)", False),  # Abs can overflow.
    ],
)
def test_indices_that_are_provably_in_range_cost_nothing(tmp_path, nodes, is_proved):
    constants = {"k": [2], "zero": [0], "three": [3], "four": [4], "fourth": [4.0], "t": (3,)}
    save(model("float[1,12] x", f"{nodes} y = Gather (t, j)", constants), tmp_path)
    write_data(tmp_path, [noise(1, 12)], [])
    assert any(step.endswith("(check)") for step in steps_of(tmp_path)) != is_proved
