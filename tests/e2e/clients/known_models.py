"""Networks whose answers are known without running them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save(path, nodes, inputs, outputs, settings="", **constants):
    def ports(shapes):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]

    weights = [numpy_helper.from_array(np.float32(v), name) for name, v in constants.items()]
    graph = helper.make_graph(nodes, path.stem, ports(inputs), ports(outputs), weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), path)
    path.with_suffix(".pbtxt").write_text(settings)


def write_all(folder):
    node = helper.make_node
    image = {"x": [1, 3, 32, 32]}
    means = node("ReduceMean", ["x"], ["means"], axes=[2, 3], keepdims=0)
    save(
        folder / "colours.onnx",
        [means],
        image,
        {"means": [1, 3]},
        'labels: ["red", "green", "blue"] frames { std: 64 } classify { top_k: 2 }',
    )
    # Finds a "red" and a "blue" box, each as surely as the frame has that colour.
    boxes = np.zeros((1, 300, 6))
    boxes[0, :2] = [[4, 16, 12, 28, 0, 0], [20, 16, 28, 28, 0, 1]]
    scoring = np.zeros((3, 300, 6))
    scoring[0, 0, 4] = scoring[2, 1, 4] = 1
    save(
        folder / "boxes.onnx",
        [
            means,
            node("MatMul", ["means", "scoring"], ["flat"]),
            node("Constant", [], ["shape"], value_ints=[1, 300, 6]),
            node("Reshape", ["flat", "shape"], ["scores"]),
            node("Add", ["scores", "boxes"], ["y"]),
        ],
        image,
        {"y": [1, 300, 6]},
        'labels: ["red", "blue"] frames { std: 255 } detect { head: END_TO_END }',
        scoring=scoring.reshape(3, -1),
        boxes=boxes,
    )
    save(
        folder / "regions.onnx",
        [node("Relu", ["x"], ["y"])],
        image,
        {"y": image["x"]},
        "frames {} segment {}",
    )
    any_size = [1, 3, "height", "width"]
    save(
        folder / "negative.onnx",
        [node("Sub", ["white", "x"], ["y"])],
        {"x": any_size},
        {"y": any_size},
        "frames {} image {}",
        white=255,
    )
    save(
        folder / "pair.onnx",
        [node("Add", ["a", "b"], ["/sum:0"]), node("Mul", ["a", "b"], ["product"])],
        {"a": [1, 4], "b": [1, 4]},
        {"/sum:0": [1, 4], "product": [1, 4]},
    )
    (folder / "broken.onnx").write_text("not a model")
