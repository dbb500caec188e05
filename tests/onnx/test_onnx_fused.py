"""The operators that ONNX Runtime's optimisers write."""

import itertools
import re

import numpy as np
import pytest
from backend_cases import ROOT, assert_pass, every_backend, steps_of, write_case
from small_models import inputs_for, model

TOKENS = "float[2,5,16] x"
VECTORS = {"b": (16,), "g": (16,), "s": (16,)}
PADDING = {"mask": np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])}
PROJECTION = {"w": (16, 48), "b": (48,), "bias": (1, 2, 5, 5)} | PADDING


def fused(inputs, nodes, weights=None):
    proto = model(inputs, nodes.replace("ms.", "com.microsoft."), weights)
    proto.opset_import.add(domain="com.microsoft", version=1)
    return proto


def conv(attributes, more=""):
    return fused(
        "float[2,4,6,7] x, float[2,8,3,7] z",
        f"y = ms.FusedConv <pads=[1,1,1,1], strides=[2,1], group=2, {attributes}> (x, w{more})",
        {"w": (8, 2, 3, 3), "b": (8,)},
    )


def gemm(attributes):
    nodes = f"y = ms.FusedGemm <transB=1, alpha=0.5, beta=2.0, {attributes}> (x, w, b)"
    return fused("float[3,7] x", nodes, {"w": (16, 7), "b": (16,)})


def heads(inputs, attributes=""):
    return fused(
        f"{TOKENS}, float[2,7,16] k, float[2,7,16] v, float[2,2,7,8] parted",
        f"y = ms.MultiHeadAttention <num_heads=2{attributes}> ({inputs})",
        {"b": (48,), "bias": (2, 1, 5, 7), "mask": np.int32([[1] * 7, [1] * 4 + [0] * 3])},
    )


ATTENTION = {
    "attention": fused(TOKENS, "y = ms.Attention <num_heads=2> (x, w, b)", PROJECTION),
    "attention_masked": fused(
        TOKENS, "y = ms.Attention <num_heads=2, scale=0.7> (x, w, b, mask, , bias)", PROJECTION
    ),
    "attention_causal": fused(
        TOKENS,
        "y = ms.Attention <num_heads=2, unidirectional=1, qkv_hidden_sizes=[8,8,32]> (x, w, b)",
        PROJECTION,
    ),
    "heads": heads("x, k, v"),
    "heads_biased": heads("x, k, v, b, mask, bias", ", mask_filter_value=-2.0"),
    "heads_parted": heads("x, parted, parted"),
}
CASES = ATTENTION | {
    "conv_relu": conv('activation="Relu"'),
    "conv_sum": conv('activation="Sigmoid"', ", b, z"),
    "conv_clip": conv('activation="Clip", activation_params=[-0.2,0.4]', ", b"),
    "conv_leaky": conv('activation="LeakyRelu", activation_params=[0.3]', ", b"),
    "conv_hard": conv('activation="HardSigmoid", activation_params=[0.3,0.6]', ", b"),
    "gemm_tanh": gemm('activation="Tanh"'),
    "gemm_leaky": gemm('activation="LeakyRelu", activation_alpha=0.3'),
    "gemm_selu": gemm('activation="Selu", activation_alpha=0.3, activation_gamma=1.5'),
    "gelu": fused(TOKENS, "y = ms.Gelu (x)"),
    "bias_gelu": fused(TOKENS, "y = ms.BiasGelu (x, b)", VECTORS),
    "fast_gelu": fused(TOKENS, "t = ms.FastGelu (x, b) y = ms.FastGelu (t)", VECTORS),
    "quick_gelu": fused(TOKENS, "t = ms.QuickGelu (x) y = ms.QuickGelu <alpha=1.0> (t)"),
    "simplified": fused(TOKENS, "y = SimplifiedLayerNormalization <axis=-1> (x, g)", VECTORS),
    "skip": fused(
        f"{TOKENS}, float[1,5,16] k",
        "n, , , sum = ms.SkipLayerNormalization <epsilon=0.1> (x, k, g, s, b) y = Mul (n, sum)",
        VECTORS,
    ),
    "skip_simplified": fused(
        TOKENS, "y = ms.SkipSimplifiedLayerNormalization (x, x, g, b)", VECTORS
    ),
}
for flags in itertools.product([0, 1], repeat=4):
    attributes = "transA={}, transB={}, transBatchA={}, transBatchB={}".format(*flags)
    CASES["matmul_{}{}{}{}".format(*flags)] = fused(
        "float[3,3,3,3] a, float[3,3,3,3] b", f"y = ms.FusedMatMul <alpha=0.5, {attributes}> (a, b)"
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("fused")
    for name, proto in CASES.items():
        write_case(root / name, proto, inputs_for(proto))
    return root


@every_backend
def test_matches_onnx_runtime(root, backend):
    assert_pass([root / name for name in CASES], backend, "--atol=1e-5")


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_is_one_step(root, name):
    operations = [step.split()[0] for step in steps_of(root / name)]
    assert operations.count("attention") == 1 and "softmax" not in operations


def test_each_that_is_documented_has_a_case():
    page = (ROOT / "docs/onnx.md").read_text()
    table = re.search(r"\| Fuses .*?\n\n", page, re.DOTALL)
    used = {node.op_type for proto in CASES.values() for node in proto.graph.node}
    assert table and set(re.findall(r"`(\w+)`", table[0])) == used - {"Mul"}
