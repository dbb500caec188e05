"""ScatterElements and ScatterND, with indices that are known when planning and that are not."""

import itertools

import numpy as np
import pytest
from backend_cases import assert_pass, every_backend, run, steps_of, write_case, write_data
from small_models import model, noise, save

REDUCTIONS = ["none", "add", "mul", "max", "min"]


def declared(name, array):
    kind = "float" if array.dtype == np.float32 else array.dtype.name
    return f"{kind}[{','.join(map(str, array.shape))}] {name}"


def scatter(folder, node, x, indices, updates, known):
    given = {"x": x, "u": updates} | ({} if known else {"i": indices})
    ports = ", ".join(itertools.starmap(declared, given.items()))
    output = ports.partition("[")[0]
    proto = model(ports, f"y = {node} (x, i, u)", {"i": indices} if known else {}, output=output)
    return write_case(folder, proto, list(given.values()))


@every_backend
@pytest.mark.parametrize("known", [True, False], ids=["known", "given"])
def test_repeated_and_negative_indices(tmp_path, backend, known):
    random = np.random.default_rng(0)
    folders = []
    for reduction, count in itertools.product(REDUCTIONS, [1, 2, 9, 32]):
        x, updates = noise(3, 7, 5), noise(2, count, 4)
        indices = random.integers(-7, 7, updates.shape)
        node = f'ScatterElements <axis=1, reduction="{reduction}">'
        folders.append(scatter(tmp_path / f"{reduction}{count}", node, x, indices, updates, known))
        tuples = random.integers(-3, 3, (count, 2, 2))
        node = f'ScatterND <reduction="{reduction}">'
        folder = tmp_path / f"nd_{reduction}{count}"
        folders.append(scatter(folder, node, x, tuples, noise(count, 2, 5), known))
    assert_pass(folders, backend)


@every_backend
def test_a_histogram_of_many_values(tmp_path, backend):
    values = np.random.default_rng(0).integers(0, 300, 20_000)
    node = 'ScatterElements <reduction="add">'
    scatter(tmp_path, node, np.zeros(256 + 64, np.int64), values, np.ones_like(values), False)
    assert_pass([tmp_path], backend)


def assignment(shape, ranges):
    """x[ranges] = u, as PyTorch's older exporter writes it."""
    part = [len(each) for each in ranges]
    weights = {"part": part + list(shape[len(ranges) :]), "grid": part, "last": [-1]}
    nodes = ""
    for axis, each in enumerate(ranges):
        weights[f"r{axis}"] = np.reshape(each, [-1] + [1] * (len(ranges) - 1 - axis))
        nodes += f" e{axis} = Expand (r{axis}, grid) i{axis} = Unsqueeze (e{axis}, last)"
    nodes += f" i = Concat <axis=-1> ({', '.join(f'i{axis}' for axis in range(len(ranges)))})"
    nodes += " y = ScatterND (x, i, u)"
    x, u = (f"uint8[{','.join(map(str, each))}]" for each in (shape, weights.pop("part")))
    return model(f"{x} x, {u} u", nodes, weights, output="uint8")


@every_backend
@pytest.mark.parametrize(
    ("shape", "ranges"),
    [
        ((1, 6, 1080, 1920), [[0], [0, 2, 4], range(1080), range(1920)]),
        ((1, 3, 1080, 1920), [[0], range(3), range(40, 1040), range(1, 1920, 2)]),
        ((2, 5, 9, 4), [[-1], [4, 0, 2, 1], range(2, 6)]),
    ],
    ids=["interleaved", "window", "shuffled"],
)
def test_an_assignment_to_slices_makes_no_indices(tmp_path, backend, shape, ranges):
    random = np.random.default_rng(0)
    x = random.integers(0, 256, shape, np.uint8)
    y = x.copy()
    y[np.ix_(*ranges)] = u = random.integers(0, 256, x[np.ix_(*ranges)].shape, np.uint8)
    write_data(save(assignment(shape, ranges), tmp_path).parent, [x, u], [y])
    assert_pass([tmp_path], backend)
    assert all(step.startswith(("copy", "gather")) for step in steps_of(tmp_path, backend))


def test_indices_that_only_begin_as_a_grid(tmp_path):
    tuples = np.stack(np.mgrid[:3, :4], -1)
    tuples[2, 3] = [3, 0]
    assert_pass([scatter(tmp_path, "ScatterND", noise(4, 4), tuples, noise(3, 4), True)])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = ScatterND (x, i, x)", "do not fit the data [2, 3] and the updates [2, 3]"),
        ("y = ScatterElements (x, i, x)", "do not fit the data [2, 3] and the updates [2, 3]"),
        (
            'd = Cast <to=11> (x) e = ScatterND <reduction="add"> (d, i, d) y = Cast <to=1> (e)',
            "DOUBLE is not supported with a reduction",
        ),
    ],
)
def test_what_is_wrong_is_named(tmp_path, nodes, message):
    save(model("float[2,3] x", nodes, {"i": [[0, 1]]}), tmp_path)
    assert message in run([tmp_path])[0].details
