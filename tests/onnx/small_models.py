"""Small models, written in ONNX's text syntax."""

from pathlib import Path

import numpy as np
import onnx
from backend_cases import Arrays, to_tensor
from numpy.typing import NDArray

Weights = dict[str, tuple[int, ...] | list[int] | list[float] | NDArray]


def noise(*shape: int, seed: int = 0) -> NDArray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def model(
    inputs: str, nodes: str, weights: Weights | None = None, opset: int = 22, output: str = "float"
) -> onnx.ModelProto:
    """A model with the output y. In `weights`, a tuple is the shape of a random tensor."""
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    parsed = onnx.parser.parse_model(f"{header} g ({inputs}) => ({output}[] y) {{ {nodes} }}")
    for seed, (name, value) in enumerate((weights or {}).items(), 1):
        array = noise(*value, seed=seed) / 4 if isinstance(value, tuple) else np.asarray(value)
        if isinstance(value, list) and array.dtype == np.float64:
            array = array.astype(np.float32)
        parsed.graph.initializer.append(to_tensor(array, name))
    return parsed


def save(proto: onnx.ModelProto, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def inputs_for(proto: onnx.ModelProto, seed: int = 0, **sizes: int) -> Arrays:
    arrays = []
    for index, port in enumerate(proto.graph.input):
        tensor = port.type.tensor_type
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = noise(*shape, seed=1000 * (index + 1) + seed)
        arrays.append(
            values.astype(dtype) if dtype.kind == "f" else (values * 300).astype(int).astype(dtype)
        )
    return arrays
