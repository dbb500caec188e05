"""Seeded random graphs, exported for one frame and run on three, beside ONNX Runtime."""

import math
import random

import numpy as np
import onnx
import pytest
from backend_cases import assert_pass, every_backend, plain_fp16, reference, write_data
from small_models import inputs_for, model, save


class RandomGraph:
    """Each step adds nodes after a recent 4-D value, and gives the result's name and shape."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes = []
        self.weights = {}
        shape = [1, self.pick(3, 8, 16), self.pick(6, 8, 9), self.pick(4, 7, 8)]
        self.values = [("x", shape)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_conv, self.step_combine, self.step_activation] * 2
        while len(self.values) < 10:
            name, result = self.pick(*steps)(*self.pick(*self.values[-2:]))
            if math.prod(result) <= 20_000:
                self.values.append((name, result))
        rows = [self.node("Reshape", name, self.constant([1, -1])) for name, _ in self.values[-2:]]
        self.nodes.append(f"y = Concat <axis=1> ({', '.join(rows)})")
        self.model = model(f"float{shape} x", " ".join(self.nodes), self.weights)

    def pick(self, *choices):
        return self.random.choice(choices)

    def constant(self, value):
        name = f"k{len(self.weights)}"
        self.weights[name] = value
        return name

    def node(self, op, *inputs):
        name = f"v{len(self.nodes)}"
        self.nodes.append(f"{name} = {op} ({', '.join(inputs)})")
        return name

    def resized(self, shape, axis, size):
        return [*shape[:axis], size, *shape[axis + 1 :]]

    def step_conv(self, x, shape):
        n, c, h, w = shape
        taps, stride, groups = self.pick(1, 1, 3), self.pick(1, 1, 2), self.pick(1, 1, c)
        k = c if groups > 1 else self.pick(c, 5, 8, 16)
        op = f"Conv <group={groups}, strides={[stride] * 2}, pads={[taps // 2] * 4}>"
        y = self.node(op, x, self.constant((k, c // groups, taps, taps)), self.constant((k,)))
        return y, [n, k, -(-h // stride), -(-w // stride)]

    def step_transposed_conv(self, x, shape):
        n, c, h, w = shape
        pad = self.pick(0, 1)
        weights = self.constant((c, 8, 2 + 2 * pad, 2 + 2 * pad))
        y = self.node(f"ConvTranspose <strides=[2,2], pads={[pad] * 4}>", x, weights)
        return y, [n, 8, 2 * h, 2 * w]

    def step_pool(self, x, shape):
        op = self.pick("MaxPool", "AveragePool")
        return self.node(f"{op} <kernel_shape=[3,3], pads=[1,1,1,1]>", x), shape

    def step_activation(self, x, shape):
        y = self.node(self.pick("Relu", "Sigmoid", "HardSwish", "Gelu", "Tanh", "Abs"), x)
        return (self.node("Mul", x, y) if self.pick(0, 0, 1) else y), shape

    def step_combine(self, x, shape):
        others = [name for name, each in self.values if each == shape]
        weights = tuple(self.pick(1, size) for size in shape)[self.pick(0, 1, 3) :]
        operands = [x, self.pick(self.pick(*others), self.constant(weights))]
        self.random.shuffle(operands)
        return self.node(self.pick("Add", "Add", "Sub", "Mul", "Max"), *operands), shape

    def step_concat(self, x, shape):
        axis = self.pick(0, 1, 1, 1, 2, 3)
        rest = self.resized(shape, axis, 0)
        fitting = [value for value in self.values if self.resized(value[1], axis, 0) == rest]
        other, other_shape = self.pick(*fitting)
        y = self.node(f"Concat <axis={axis}>", other, x)
        return y, self.resized(shape, axis, shape[axis] + other_shape[axis])

    def step_slice(self, x, shape):
        axis, step = self.pick(1, 1, 2, 3), self.pick(1, 1, 2, -1)
        start, end = self.random.randrange(shape[axis]), 9999 * step
        y = self.node("Slice", x, *(self.constant([each]) for each in (start, end, axis, step)))
        return y, self.resized(shape, axis, len(range(shape[axis])[start:end:step]))

    def step_pad(self, x, shape):
        pads = [self.pick(0, 1) if axis % 4 and shape[axis % 4] > 1 else 0 for axis in range(8)]
        mode = self.pick("constant", "constant", "edge", "reflect")
        y = self.node(f'Pad <mode="{mode}">', x, self.constant(pads))
        return y, [size + pads[axis] + pads[axis + 4] for axis, size in enumerate(shape)]

    def step_transpose(self, x, shape):
        order = self.pick([0, 2, 3, 1], [0, 3, 1, 2], self.random.sample(range(4), 4))
        return self.node(f"Transpose <perm={order}>", x), [shape[axis] for axis in order]

    def step_reshape(self, x, shape):
        n, c, h, w = shape
        to = self.pick([n, c, 1, h * w], [n, c * h, w, 1], [n * c, 1, h, w], [n, h, c, w])
        return self.node("Reshape", x, self.constant(to)), to

    def step_resize(self, x, shape):
        to = [*shape[:2], *(self.pick(2 * size, 5) for size in shape[2:])]
        how = self.pick('mode="linear"', 'coordinate_transformation_mode="half_pixel"')
        if "linear" not in how:
            to[2:] = [2 * size for size in shape[2:]]
        return self.node(f"Resize <{how}>", x, "", "", self.constant(to)), to

    def step_reduce(self, x, shape):
        axes = self.pick([2, 3], [1], [0], [1, 3])
        reduced = self.node(self.pick("ReduceMean", "ReduceMax"), x, self.constant(axes))
        return self.node("Mul", x, self.node("Sigmoid", reduced)), shape

    def step_softmax(self, x, shape):
        return self.node(f"Softmax <axis={self.pick(0, 1, 2, 3)}>", x), shape

    def step_norm(self, x, shape):
        scale, bias = self.constant((shape[3],)), self.constant((shape[3],))
        return self.node("LayerNormalization <epsilon=0.1>", x, scale, bias), shape

    def step_matmul(self, x, shape):
        if self.pick(0, 1):
            return self.node("MatMul", x, self.constant((shape[3], 8))), [*shape[:3], 8]
        bounded = self.node("Tanh", x)
        y = self.node("MatMul", bounded, self.node("Transpose <perm=[0,1,3,2]>", bounded))
        return y, [*shape[:3], shape[2]]


def write_case(seed, folder):
    proto = RandomGraph(seed).model
    path = save(proto, folder)
    frames = [inputs_for(proto, index) for index in range(3)]
    results = [reference(path, frame) for frame in frames]
    write_data(folder, frames[0], results[0])
    write_data(folder, [np.vstack([x for (x,) in frames])], [np.vstack([y for (y,) in results])], 1)
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("random")
    return [write_case(seed, root / f"seed_{seed}") for seed in range(150)]


@every_backend
def test_fp32(folders, backend):
    assert_pass(folders, backend, "--peak_tol=1e-4")


@pytest.fixture(scope="module")
def steady_folders(folders):
    """Without the few graphs that magnify rounding errors, whoever computes them."""

    def is_steady(path):
        frames = [inputs_for(onnx.load(path), index) for index in range(3)]
        exact, rounded = (
            np.array([reference(each, frame) for frame in frames])
            for each in (path, plain_fp16(path))
        )
        return abs(rounded - exact).max() <= 5e-3 * abs(exact).max()

    steady = [folder for folder in folders if is_steady(folder / "model.onnx")]
    assert len(steady) > 0.9 * len(folders)
    return steady


@every_backend
def test_fp16(steady_folders, backend):
    assert_pass(steady_folders, backend, "--fp16", "--peak_tol=2e-2")
