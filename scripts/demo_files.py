"""Writes a picture, and a small network that draws any picture as a coloured pencil sketch."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image, ImageDraw

SETTINGS = """\
frames { std: 255 }  # The network takes levels from 0 to 1, at the frame's own size.
image {}             # It gives a picture.
"""


def landscape() -> Image.Image:
    height, width = 720, 1280
    sky = np.linspace([70, 130, 220], [250, 225, 190], height).astype(np.uint8)
    picture = Image.fromarray(sky[:, None].repeat(width, axis=1))
    draw = ImageDraw.Draw(picture)
    draw.circle((1010, 170), 80, fill="gold")
    for x, peak, colour in [(330, 190, "slategray"), (720, 290, "darkslateblue")]:
        draw.polygon([(x - 420, 560), (x, peak), (x + 420, 560)], fill=colour)
    draw.rectangle((0, 560, width, height), fill="yellowgreen")
    for x in range(90, width, 150):
        foot = 600 + x * 7 % 90
        draw.rectangle((x - 7, foot - 40, x + 7, foot), fill="saddlebrown")
        draw.regular_polygon((x, foot - 65, 55), 3, fill="darkgreen")
    draw.text((60, 40), "convlane", fill="white", font_size=96)
    return picture


def sketch_network() -> onnx.ModelProto:
    """Finds edges in four directions, and inks them over a paler copy of the picture."""
    sobel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]) / 4
    directions = np.stack([sobel, -sobel, sobel.T, -sobel.T])
    weights = {
        "edges": np.tile(directions, (3, 1, 1))[:, None],
        "noise_floor": np.full(12, -0.02),
        "ink": np.full((3, 12, 1, 1), -1.2),
        "paper": np.full(3, 0.65),
        "tint": np.array(0.35),
    }
    border = numpy_helper.from_array(np.array([0, 0, 1, 1] * 2), "border")
    nodes = [
        helper.make_node("Pad", ["picture", "border"], ["padded"], mode="edge"),
        helper.make_node("Conv", ["padded", "edges", "noise_floor"], ["slopes"], group=3),
        helper.make_node("Relu", ["slopes"], ["strokes"]),
        helper.make_node("Conv", ["strokes", "ink", "paper"], ["drawing"]),
        helper.make_node("Mul", ["picture", "tint"], ["wash"]),
        helper.make_node("Add", ["drawing", "wash"], ["sketch"]),
    ]
    picture, sketch = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 3, "height", "width"])
        for name in ("picture", "sketch")
    )
    constants = [numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items()]
    graph = helper.make_graph(nodes, "sketch", [picture], [sketch], [border, *constants])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main(folder: Path) -> None:
    (folder / "models").mkdir(parents=True, exist_ok=True)
    landscape().save(folder / "landscape.png")
    onnx.save(sketch_network(), folder / "models/sketch.onnx")
    (folder / "models/sketch.pbtxt").write_text(SETTINGS)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
