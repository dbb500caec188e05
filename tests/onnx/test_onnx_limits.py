"""A small file cannot ask the importer for much time or memory."""

import numpy as np
import oversized
import pytest
from backend_cases import assert_pass, run, write_data
from small_models import model, noise, save


@pytest.mark.parametrize("name", oversized.PAST_A_LIMIT)
def test_a_model_past_a_limit_is_refused(tmp_path, name):
    make, words = oversized.PAST_A_LIMIT[name]
    save(make(), tmp_path)
    (outcome,) = run([tmp_path])
    assert outcome.verdict == "INVALID" and words in outcome.details, outcome.details


def test_a_file_past_two_gibibytes_is_refused(tmp_path):
    with open(tmp_path / "model.onnx", "wb") as file:
        file.truncate(2**31)
    assert "the limit is 2147483647" in run([tmp_path])[0].details


@pytest.mark.parametrize("proto", [oversized.nested_branches(16), oversized.chain(2000)])
def test_deep_models_within_the_limits_run(tmp_path, proto):
    x = noise(1, 4, 4, 4)
    write_data(save(proto, tmp_path).parent, [x], [np.maximum(x, 0)])
    assert_pass([tmp_path])


def test_a_report_of_what_is_unsupported_stays_short(tmp_path):
    proto = oversized.chain(2000, "Atan")
    for index, node in enumerate(proto.graph.node[1000:]):
        node.op_type = f"Unknown{index}"
    lines = run([save(proto, tmp_path).parent])[0].details.split(" | ")
    assert len(lines) == 201 and lines[0].endswith('"v19", ...)') and lines[-1] == "..."


def test_a_name_in_a_branch_hides_another_only_there(tmp_path):
    proto = model(
        "float[2] x",
        "a = Neg (x) b = If (yes) <then_branch = t () => (a) { a = Relu (x) },"
        " else_branch = e () => (q) { q = Abs (x) }> y = Add (a, b)",
        {"yes": np.array(True)},
    )
    write_data(save(proto, tmp_path).parent, [np.float32([-1, 2])], [np.float32([1, 0])])
    assert_pass([tmp_path])
