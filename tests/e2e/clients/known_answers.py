"""A network with a known answer for each newer kind, and a pipeline through all kinds."""

import known_models
import numpy as np
from harness import save_model

MEANS = "(float[N, 3, 8, 8] x) => (float[N, 3] y) { y = ReduceMean<axes=[2, 3], keepdims=0>(x) }"
ANY_SIZE = "(float[N, 3, H, W] x) => (float[N, 1, H, W] y) { y = ReduceMean<axes=[1]>(x) }"
SECOND_MODELS = ["colours", "regions", "negative", "tint", "raw", "depth", "reader", "joints"]


def fixed(path, settings, **outputs):
    """A network of 32x32 pixels that always gives these arrays."""
    ports = ", ".join(f"float{list(np.shape(array))} {name}" for name, array in outputs.items())
    sums = " ".join(f"{name} = Add({name}_values, none)" for name in outputs)
    graph = f"""(float[1, 3, 32, 32] x) => ({ports}) {{
        mean = ReduceMean<keepdims=0>(x)  none = Sub(mean, mean)  {sums} }}"""
    save_model(path, graph, settings, **{f"{name}_values": a for name, a in outputs.items()})


def yolo(*objects):
    """Each is its box's centre and size, its classes' scores, and what follows them."""
    head = np.zeros((1, len(objects[0]), 21))
    head[0, :, : len(objects)] = np.transpose(objects)
    return head


def write_all(folder):
    known_models.write_all(folder)
    save_model(folder / "tint.onnx", MEANS, "embed {}")
    save_model(folder / "raw.onnx", MEANS, "frames {}")
    save_model(folder / "depth.onnx", ANY_SIZE, "dense {}")
    letters = np.eye(3)[None, [1, 0, 2]] * 0.75 + 0.25 / 3
    fixed(folder / "reader.onnx", 'labels: ["é", "<"] read_text {}', y=letters)
    heat = np.zeros((1, 2, 8, 8))
    heat[0, [0, 1], [2, 6], [4, 2]] = 0.9
    fixed(folder / "joints.onnx", "pose {}", y=heat)

    # The first fills the top half of its box, and the second all of it.
    prototypes = np.ones((1, 2, 8, 8))
    prototypes[0, 0, 4:] = -1
    labels = 'labels: ["red", "blue"] '
    fixed(
        folder / "shapes.onnx",
        labels + "detect { head: YOLOV8 masks: true }",
        y=yolo([8, 16, 8, 16, 0.9, 0, 1, 0], [24, 16, 8, 16, 0, 0.8, 0, 1]),
        prototypes=prototypes,
    )
    fixed(
        folder / "turned.onnx",
        labels + "detect { head: YOLOV8 oriented: true }",
        y=yolo([16, 16, 10 * 2**0.5, 10 * 2**0.5, 0.9, 0, np.pi / 4]),
    )

    two = yolo([8, 16, 8, 16, 0.9, 0], [22, 18, 12, 12, 0, 0.8])
    for name, thens in {
        "everything": [f'model: "{model}"' for model in SECOND_MODELS],
        "some": ['model: "colours" classes: "blue"', 'model: "reader" max_objects: 1'],
        "nested": ['model: "some"', 'model: "shapes" classes: "red"'],
    }.items():
        settings = "".join(f" then {{ {then} }}" for then in thens)
        fixed(folder / f"{name}.onnx", labels + "detect { head: YOLOV8 }" + settings, y=two)
