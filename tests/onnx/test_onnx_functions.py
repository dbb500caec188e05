"""Model-local functions."""

import onnx
from backend_cases import assert_pass, run, write_case
from small_models import noise, save

HEADER = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
FUNCTIONS = """
    <domain: "local", opset_import: ["": 18]>
    Leaky <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }

    <domain: "local", opset_import: ["": 18, "local": 1]>
    Block <slope> (x, low) => (y, t) {
        t = local.Leaky <slope: float = @slope> (x)
        y = Clip (t, low)
    }

    <domain: "local", opset_import: ["": 18, "local": 1]>
    Choose (x) => (y) {
        n = Size (x)
        k = Constant <value = int64 {6}> ()
        c = Equal (n, k)
        y = If (c) <
            then_branch = a () => (float[] t) { t = local.Leaky (x) },
            else_branch = b () => (float[] e) { e = Neg (x) }>
    }

    <domain: "local", opset_import: ["": 18]>
    Odd (x) => (y) { y = Atan (x) }
"""


def calling(nodes):
    graph = f"g (float[2,3] x) => (float[] y) <float floor = {{-0.1}}> {{ {nodes} }}"
    return onnx.parser.parse_model(HEADER + graph + FUNCTIONS)


def test_calls_match_onnx_runtime(tmp_path):
    cases = {
        "default_attribute": "y = local.Leaky (x)",
        "input_left_out": "y, t = local.Block <slope=0.5> (x)",
        "same_names_outside": "t, a = local.Block <slope=2.0> (x, floor)"
        " u, b = local.Block <slope=-3.0> (a, floor) y = Sum (t, u, b)",
        "branch": "t = local.Choose (x) y = local.Choose (t)",
    }
    x = noise(2, 3)
    assert_pass([write_case(tmp_path / name, calling(cases[name]), [x]) for name in cases])


def test_a_refusal_names_the_call_and_the_node(tmp_path):
    (outcome,) = run([save(calling("[head] y = local.Odd (x)"), tmp_path).parent])
    assert outcome.verdict == "REFUSED" and outcome.details.endswith('(node "head/Atan")')


def test_a_call_must_fit_its_function(tmp_path):
    (outcome,) = run([save(calling("y = local.Leaky (x, x)"), tmp_path).parent])
    assert 'more inputs or outputs than its function, "Leaky"' in outcome.details
