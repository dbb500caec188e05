"""Models that grow along one line each, with little in their files."""

import numpy as np
import onnx
from onnx.helper import make_function, make_graph, make_node
from small_models import model

X = "float[1,4,4,4] x"


def with_nodes(nodes, weights=None, inputs=X):
    proto = model(inputs, "", weights)
    proto.graph.node.extend(nodes)
    return proto


def chain(count, op="Relu", *operands, weights=None, inputs=X, **attributes):
    names = ["x", *(f"v{index}" for index in range(count - 1)), "y"]
    nodes = (
        make_node(op, [names[i], *operands], [names[i + 1]], **attributes) for i in range(count)
    )
    return with_nodes(nodes, weights, inputs)


def nested_branches(depth):
    node = make_node("Relu", ["x"], [f"v{depth}"])
    for level in reversed(range(depth)):
        branch = make_graph([node], "g", [], [onnx.ValueInfoProto(name=node.output[0])])
        other = make_graph([], "g", [], [onnx.ValueInfoProto(name="x")])
        name = f"v{level}" if level else "y"
        node = make_node("If", ["yes"], [name], then_branch=branch, else_branch=other)
    return with_nodes([node], {"yes": np.array(True)})


def external_weights(count):
    """Each is the same 2 GiB of a file."""
    proto = chain(1)
    for index in range(count):
        weight = proto.graph.initializer.add(name=f"w{index}", data_type=1, dims=[2**29])
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="data")
    return proto


def doubling_functions(depth, node):
    """Each calls the next twice, and the last holds `node`, which makes b of a."""
    proto = chain(1, "f0", domain="local")
    for level in range(depth + 1):
        calls = [make_node(f"f{level + 1}", [a], [b], domain="local") for a, b in ("at", "tb")]
        nodes = calls if level < depth else [node]
        proto.functions.append(make_function("local", f"f{level}", ["a"], ["b"], nodes, []))
    return proto


def many_fields(count):
    proto = chain(1)
    proto.graph.node[0].attribute.add().ints.extend([0] * count)
    return proto


# Each with the words of its refusal.
PAST_A_LIMIT = {
    "nodes": (lambda: chain(2**16 + 1), "more nodes than the limit, 65536"),
    "fields": (lambda: many_fields(2**21), "more protobuf fields than the limit, 2097152"),
    "branches": (lambda: nested_branches(17), "nested deeper than the limit, 16"),
    "function_nodes": (
        lambda: doubling_functions(30, make_node("Relu", ["a"], ["b"])),
        "more nodes than the limit, 65536",
    ),
    "function_bytes": (
        lambda: doubling_functions(12, make_node("Relu", ["a"], ["b"], doc_string="x" * 2**20)),
        "more bytes than the limit, 268435456",
    ),
    "recursion": (
        lambda: doubling_functions(0, make_node("f0", ["a"], ["b"], domain="local")),
        "call themselves, or are nested deeper than the limit, 32",
    ),
    "external_data": (lambda: external_weights(5), "10737418240 bytes of external data"),
    "inputs": (lambda: chain(1, "Sum", *["x"] * 1024), "has 1025 inputs; the limit is 1024"),
    "list": (
        lambda: model(X, "s = ConstantOfShape (n) y = Reshape (x, s)", {"n": [2**21]}),
        '"s", has 2097152 elements; the limit is 1024',
    ),
    "tensors": (lambda: chain(65, "Sum", *["x"] * 1023), "more tensors than the limit, 65536"),
    "one_table": (
        lambda: model(X, "y = Range (a, b, c)", {"a": [0], "b": [2**22 + 1], "c": [1]}),
        "the limit is 4194304",
    ),
    "all_tables": (
        lambda: chain(9, "Pad", "p", weights={"p": [1, 0]}, inputs="float[524288] x", mode="wrap"),
        "the limit is 4194304",
    ),
}
