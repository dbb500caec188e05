"""LSTM, GRU and RNN, with the options that the node tests leave out."""

import itertools

import numpy as np
import pytest
from backend_cases import assert_pass, every_backend, run, write_case, write_data
from small_models import inputs_for, model, noise, save

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
HIDDEN = 5


def weights_for(op, directions, hidden=HIDDEN):
    width = GATES[op] * hidden
    shapes = {"w": (width, 4), "r": (width, hidden), "b": (2 * width,), "p": (3 * hidden,)}
    return {name: (directions, *shape) for name, shape in shapes.items()}


def layer(op, direction="forward", attributes="", more=""):
    """Over 6 steps of 3 sequences. Its output joins all of the node's."""
    directions = 2 if direction == "bidirectional" else 1
    outputs = "h, c" if op == "LSTM" else "h"
    nodes = (
        f'all, {outputs} = {op} <hidden_size={HIDDEN}, direction="{direction}"{attributes}>'
        f" (x, w, r{more}) steps = Reshape (all, rows) y = Concat <axis=0> (steps, {outputs})"
    )
    states = {name: (directions, 3, HIDDEN) for name in ("h0", "c0")}
    weights = weights_for(op, directions) | states | {"rows": [-1, 3, HIDDEN]}
    return model("float[6,3,4] x, int32[3] lengths", nodes, weights)


CASES = {
    f"{op}_{direction}_{index}": layer(op, direction, more=more)
    for op, direction in itertools.product(GATES, ["forward", "reverse", "bidirectional"])
    for index, more in enumerate(["", ", b, lengths, h0" + (", c0" if op == "LSTM" else "")])
} | {
    "peepholes": layer("LSTM", "bidirectional", more=", b, , h0, c0, p"),
    "coupled": layer("LSTM", attributes=", input_forget=1", more=", b"),
    "clipped": layer("LSTM", attributes=", clip=0.3", more=", b"),
    "reset_after": layer("GRU", "bidirectional", ", linear_before_reset=1", ", b, , h0"),
    "activations": layer(
        "LSTM",
        attributes=', activations=["HardSigmoid", "Relu", "LeakyRelu"],'
        " activation_alpha=[0.3, 0.1], activation_beta=[0.4]",
    ),
}


@every_backend
def test_matches_onnx_runtime(tmp_path, backend):
    inputs = [noise(6, 3, 4), np.int32([6, 1, 4])]
    folders = [write_case(tmp_path / name, proto, inputs) for name, proto in CASES.items()]
    assert_pass(folders, backend, "--atol=1e-5")


@every_backend
@pytest.mark.parametrize(("op", "directions"), [("LSTM", 2), ("LSTM", 1), ("GRU", 2)])
def test_lines_of_text_share_a_batch(tmp_path, backend, op, directions):
    direction = "bidirectional" if directions == 2 else "forward"
    nodes = (
        f't = Transpose <perm=[1,0,2]> (x) all = {op} <hidden_size=24, direction="{direction}">'
        " (t, w, r, b) y = Transpose <perm=[2,0,1,3]> (all)"
    )
    proto = model("float[N,40,4] x", nodes, weights_for(op, directions, 24))
    write_case(tmp_path, proto, inputs_for(proto, N=1), inputs_for(proto, N=3))
    (outcome,) = assert_pass([tmp_path], backend)
    assert "; batchable" in outcome.details
    assert_pass([tmp_path], backend, "--fp16", "--atol=5e-3")


@pytest.mark.parametrize(
    ("proto", "length", "message"),
    [
        (layer("GRU", more=", b, lengths"), 7, "it must be from 0 to 6"),
        (layer("GRU", more=", p"), 6, "the shape of input 3 is [1, 15]; it must be [1, 30]"),
        (layer("RNN", attributes=', activations=["Affine"]'), 6, '"Affine" is not supported'),
        (layer("RNN", "bidirectional", ', activations=["Relu", "Tanh"]'), 6, "activations differ"),
        (
            model("float[6,3,4] x, int32[3] n", "y = RNN (x, w, r)", weights_for("RNN", 1, 1025)),
            6,
            "the hidden size is 1025",
        ),
    ],
)
def test_what_is_wrong_is_named(tmp_path, proto, length, message):
    write_data(save(proto, tmp_path).parent, [noise(6, 3, 4), np.int32([1, length, 1])], [])
    assert message in run([tmp_path])[0].details
