"""RoiAlign and DeformConv, with the geometry that the node tests leave out."""

import itertools

import numpy as np
import pytest
from backend_cases import assert_pass, every_backend, reference, run, write_case, write_data
from small_models import inputs_for, model, noise, save

# Inside, over the edges, far larger than the image, wholly outside, tiny, and of no size.
BOXES = np.float32(
    [
        [3.1, 2.2, 20.5, 17.3],
        [-6.3, -3.7, 9.9, 30.1],
        [-90.1, -70.3, 150.2, 99.1],
        [40.3, 50.1, 47.7, 58.2],
        [8.1, 9.2, 8.4, 9.3],
        [5.3, 5.3, 5.3, 5.3],
    ]
)
OWNERS = np.int64([0, 1, 1, 0, 1, 0])


def roi_align(attributes, opset=16):
    nodes = f"y = RoiAlign <output_height=3, output_width=4, spatial_scale=0.5, {attributes}>"
    return model("float[2,5,11,13] x, float[6,4] b, int64[6] i", f"{nodes} (x, b, i)", opset=opset)


@every_backend
def test_roi_align(tmp_path, backend):
    protos = [roi_align("sampling_ratio=2", opset=10)] + [
        roi_align(f'mode="{mode}", sampling_ratio={ratio}, coordinate_transformation_mode="{how}"')
        for (mode, ratio), how in itertools.product(
            [("avg", 0), ("avg", 1), ("avg", 3), ("max", 1)], ["half_pixel", "output_half_pixel"]
        )
    ]
    inputs = [noise(2, 5, 11, 13), BOXES, OWNERS]
    folders = [write_case(tmp_path / str(i), proto, inputs) for i, proto in enumerate(protos)]
    assert_pass(folders, backend, "--atol=1e-5")


@pytest.mark.parametrize(
    ("attributes", "owner", "message"),
    [('mode="max"', 0, "needs a sampling_ratio"), ("sampling_ratio=1", 2, "out of range")],
)
def test_what_is_wrong_is_named(tmp_path, attributes, owner, message):
    save(roi_align(attributes), tmp_path)
    write_data(tmp_path, [noise(2, 5, 11, 13), BOXES, np.full(6, owner)], [])
    assert message in run([tmp_path])[0].details


@every_backend
@pytest.mark.parametrize(
    ("attributes", "groups", "sets", "out"),
    [
        ("pads=[1,0,1,1]", 1, 1, "9,10"),
        ("pads=[2,0,0,3], strides=[2,1], dilations=[1,3]", 2, 4, "5,10"),
        ("strides=[1,2]", 4, 2, "7,5"),
    ],
)
def test_deform_conv(tmp_path, backend, attributes, groups, sets, out):
    proto = model(
        f"float[N,8,9,10] x, float[N,{12 * sets},{out}] o, float[N,{6 * sets},{out}] m",
        f"y = DeformConv <{attributes}, group={groups}, offset_group={sets}> (x, w, o, b, m)",
        {"w": (12, 8 // groups, 3, 2), "b": (12,)},
    )
    write_case(tmp_path, proto, inputs_for(proto, N=1), inputs_for(proto, N=3))
    (outcome,) = assert_pass([tmp_path], backend)
    assert "; batchable" in outcome.details
    assert_pass([tmp_path], backend, "--fp16", "--peak_tol=2e-3")


def test_a_constant_grid_for_many_images_is_batched(tmp_path):
    # As RAFT's first look-up is, in its volume of correlations.
    nodes = "r = Reshape (x, many) s = GridSample (r, grid) y = Reshape (s, one)"
    weights = {"many": [6, 1, 4, 5], "grid": (6, 3, 3, 2), "one": [1, -1]}
    path = save(model("float[1,6,4,5] x", nodes, weights), tmp_path)
    x = noise(3, 6, 4, 5)
    write_data(tmp_path, [x], [np.vstack([reference(path, [frame[None]])[0] for frame in x])])
    assert_pass([tmp_path])
