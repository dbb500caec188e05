"""The operations API gives NumPy's results, on every back end that is present."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from harness import array, pb, request, tensor
from numpy.testing import assert_allclose, assert_array_equal

FOCUS = {"focus": {}}
UPSAMPLE = {"upsample_nearest": {}}


@pytest.fixture
def run(client, backend):
    return functools.partial(client.run, backend=backend)


def floats(rng, *shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


def pixels(rng, dtype, *shape):
    if np.issubdtype(dtype, np.floating):
        return floats(rng, *shape).astype(dtype)
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def convolve(weights, **fields):
    return {"convolve": {"weights": tensor(weights), **fields}}


def assert_fp32(actual, expected):
    assert actual.dtype == np.float32
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=0, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("shape", "weights", "fields"),
    [
        ((2, 31, 5), (7, 5, 4), {"strides": [2], "pads": [3, 1]}),
        ((1, 17, 19, 3), (16, 3, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((2, 14, 15, 6), (4, 3, 2, 5), {"groups": 2, "strides": [2, 1], "pads": [0, 3, 1, 2]}),
        ((1, 12, 11, 4), (8, 1, 3, 3), {"groups": 4, "dilations": [2, 3]}),
        ((1, 20, 20, 64), (64, 64, 1, 1), {}),
        ((1, 5, 7, 6, 3), (4, 3, 2, 3, 3), {"strides": [1, 2, 1]}),
        ((2, 4, 5, 4, 6, 2), (3, 2, 2, 2, 3, 3), {"pads": [1, 0, 1, 0, 0, 1, 1, 0]}),
    ],
)
def test_convolve(run, rng, shape, weights, fields):
    x, w, bias = floats(rng, *shape), floats(rng, *weights), floats(rng, weights[0])
    expected = reference.convolve(x, w, bias, **fields)
    operation = convolve(w, bias=tensor(bias), **fields)
    assert_fp32(run(x, operation), expected)
    assert_fp32(run(x[0], operation), expected[0])

    first = run(np.moveaxis(x, -1, 1), operation, layout="LAYOUT_CHANNELS_FIRST")
    assert_fp32(first, np.moveaxis(expected, -1, 1))

    hwio = w.transpose(*range(2, w.ndim), 1, 0)
    operation = convolve(hwio, bias=tensor(bias), weight_layout="WEIGHT_LAYOUT_HWIO", **fields)
    assert_fp32(run(x, operation), expected)


@pytest.mark.parametrize(
    ("mode", "pads"), [("SAME_UPPER", [1, 1, 2, 1]), ("SAME_LOWER", [2, 1, 1, 1]), ("VALID", None)]
)
def test_auto_pad(run, rng, mode, pads):
    x, w = floats(rng, 1, 9, 10, 2), floats(rng, 3, 2, 4, 4)
    actual = run(x, convolve(w, strides=[2], auto_pad=f"AUTO_PAD_{mode}"))
    assert_fp32(actual, reference.convolve(x, w, strides=[2, 2], pads=pads))


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ({"kind": "KIND_RELU"}, lambda y: np.maximum(y, 0)),
        ({"kind": "KIND_CLIP", "min": -0.5, "max": 2}, lambda y: np.clip(y, -0.5, 2)),
        ({"kind": "KIND_CLIP", "max": 0}, lambda y: np.minimum(y, 0)),
        ({"kind": "KIND_LEAKY_RELU"}, lambda y: np.where(y < 0, 0.01 * y, y)),
        ({"kind": "KIND_LEAKY_RELU", "slope": 0.25}, lambda y: np.where(y < 0, y / 4, y)),
        ({"kind": "KIND_SIGMOID"}, lambda y: 1 / (1 + np.exp(-y))),
        ({"kind": "KIND_SILU"}, lambda y: y / (1 + np.exp(-y))),
        ({"kind": "KIND_HARD_SWISH"}, lambda y: y * np.clip(y / 6 + 0.5, 0, 1)),
    ],
)
def test_activation(run, rng, activation, function):
    x, w = floats(rng, 1, 8, 8, 8), floats(rng, 8, 8, 3, 3)
    assert_fp32(run(x, convolve(w, activation=activation)), function(reference.convolve(x, w)))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_arithmetic_on_integers_gives_fp32(run, rng, dtype):
    x, w, taps = pixels(rng, dtype, 1, 9, 11, 3), floats(rng, 8, 3, 3, 3), floats(rng, 3, 3)
    assert_fp32(run(x, convolve(w)), reference.convolve(x, w))
    assert_fp32(run(x, {"filter": {"taps": tensor(taps)}}), reference.filter_image(x, taps))


def test_integer_results_round_to_even_and_saturate(run):
    x = np.array([[-3, 1, 3, 5, 508, 600, np.nan]], np.float32)
    half = np.full((1, 1, 1, 1), 0.5, np.float32)
    for operation in (convolve(half), {"filter": {"taps": tensor(half[0, 0])}}):
        actual = run(x, operation, result_type="DATA_TYPE_UINT8")
        assert_array_equal(actual, np.array([[0, 0, 2, 2, 254, 255, 0]], np.uint8), strict=True)


def test_fp32_weights_are_not_rounded_to_suit_an_fp16_input(run, rng):
    x, w = pixels(rng, np.float16, 1, 8, 8, 16), floats(rng, 16, 16, 3, 3)
    expected = reference.convolve(x, w)
    assert_fp32(run(x, convolve(w), result_type="DATA_TYPE_FP32"), expected)
    assert run(x, convolve(w)).dtype == np.float16


def test_fp16_has_fp32_sums(run, rng):
    x, w = pixels(rng, np.float16, 1, 8, 8, 64), pixels(rng, np.float16, 32, 64, 3, 3)
    expected = reference.convolve(x, w)
    assert_allclose(run(x, convolve(w)), expected, rtol=2**-10, atol=1e-4)

    wide = convolve(w.astype(np.float32))
    asked = run(x.astype(np.float32), wide, precision="PRECISION_FP16")
    assert asked.dtype == np.float32
    assert_allclose(asked, expected, rtol=2**-10, atol=1e-4)


@pytest.mark.parametrize("taps", [(3, 3), (2, 5), (3, 4, 1), (63, 63)])
@pytest.mark.parametrize(
    ("border", "mode"), [("ZERO", "constant"), ("REPLICATE", "edge"), ("REFLECT", "reflect")]
)
def test_filter(run, rng, taps, border, mode):
    x, t = floats(rng, 1, 13, 18, 3), floats(rng, *taps)
    actual = run(x, {"filter": {"taps": tensor(t), "border": f"BORDER_{border}"}})
    expected = reference.filter_image(x, t, mode)
    # An FP32 sum's error grows as the root of its length.
    assert_allclose(actual, expected, rtol=0, atol=3e-7 * t.size**0.5 * np.abs(expected).max())


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.uint16])
def test_moving_and_choosing_keep_the_type(run, rng, dtype):
    x = pixels(rng, dtype, 2, 10, 14, 3)
    strided = {"kernel": [2, 3], "strides": [2, 1], "pads": [0, 1, 1, 2]}
    for operation, expected in [
        (FOCUS, reference.focus(x)),
        (UPSAMPLE, reference.upsample(x)),
        ({"upsample_nearest": {"scales": [1, 3]}}, reference.upsample(x, 1, 3)),
        ({"max_pool": {"kernel": [5]}}, reference.pool(x, [5, 5])),
        ({"min_pool": {"kernel": [31]}}, reference.pool(x, [31, 31], np.nanmin)),
        ({"max_pool": strided}, reference.pool(x, **strided)),
    ]:
        assert_array_equal(run(x, operation), expected.astype(dtype), strict=True)


def test_pools_ignore_nan(run, rng):
    x = floats(rng, 1, 6, 6, 2) - 2
    x[0, ::3, ::2] = np.nan
    assert_array_equal(run(x, {"max_pool": {"kernel": [3]}}), reference.pool(x, [3, 3]))


def test_a_pool_can_set_the_spatial_axes(run, rng):
    x = floats(rng, 1, 4, 5, 6, 2)
    assert_array_equal(run(x, {"max_pool": {"kernel": [3, 1, 3]}}), reference.pool(x, [3, 1, 3]))


def test_a_grey_image_needs_no_channel_axis(run, rng):
    x = pixels(rng, np.uint8, 6, 8)
    assert_array_equal(run(x, UPSAMPLE), x.repeat(2, 0).repeat(2, 1), strict=True)
    assert_array_equal(run(x, FOCUS), reference.focus(x[None, :, :, None])[0], strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("last_row_padded", [True, False])
def test_padded_rows(run, rng, dtype, last_row_padded):
    rows = pixels(rng, dtype, 2, 6, 8 * 3 + 5)
    x, w = rows[:, :, :24].reshape(2, 6, 8, 3), floats(rng, 4, 3, 3, 3)
    padded = tensor(x)
    padded.row_stride_bytes = rows.strides[1]
    padded.data = rows.ravel()[: None if last_row_padded else -5].tobytes()
    assert_array_equal(run(padded, FOCUS), reference.focus(x))
    assert_fp32(run(padded, convolve(w)), reference.convolve(x, w))

    padded.shape[:] = [2, 6, 24]
    planes = run(padded, UPSAMPLE, layout="LAYOUT_CHANNELS_FIRST")
    assert_array_equal(planes, rows[:, :, :24].repeat(2, 1).repeat(2, 2))


def test_chain(client, backend, rng):
    x, w, taps = pixels(rng, np.uint8, 1, 24, 32, 3), floats(rng, 16, 12, 3, 3), floats(rng, 3, 3)
    operations = [
        FOCUS,
        convolve(w, pads=[1], activation={"kind": "KIND_RELU"}),
        {"max_pool": {"kernel": [5]}},
        UPSAMPLE,
        {"filter": {"taps": tensor(taps)}},
    ]
    reply = client.call(request(x, *operations, backend=backend, id="a", describe_steps=True))

    y = np.maximum(reference.convolve(reference.focus(x), w, pads=[1] * 4), 0)
    y = reference.filter_image(reference.upsample(reference.pool(y, [5, 5])), taps)
    assert_fp32(array(reply.output), y)
    assert (reply.id, reply.backend) == ("a", backend)
    assert {step.provider for step in reply.steps if "conv" in step.operation} >= {backend}
    assert 0 < reply.timing.compute_us < reply.timing.total_us


def test_equal_shapes_with_different_weights_at_once(run, rng):
    x = floats(rng, 1, 16, 16, 8)
    weights = [floats(rng, 8, 8, 3, 3) for _ in range(8)] * 6
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda w: run(x, convolve(w)), weights)
    for w, actual in zip(weights, results, strict=True):
        assert_fp32(actual, reference.convolve(x, w))


def test_a_4k_fp32_frame_fits_the_default_limits(run, rng):
    x = rng.random((1, 2160, 3840, 3), np.float32)
    assert np.array_equal(run(x, FOCUS), reference.focus(x))


def test_a_stream_repeats_its_operations_and_outlives_a_bad_frame(client, backend, rng):
    frames = [floats(rng, 1, 8 + index % 3, 9, 2) for index in range(100)]
    frames[40] = floats(rng, 1, 8, 9, 5)
    weights = {0: floats(rng, 4, 2, 3, 3), 70: floats(rng, 4, 2, 3, 3)}
    requests = [request(x, id=str(index), backend=backend) for index, x in enumerate(frames)]
    for index, w in weights.items():
        requests[index].operations.append(pb.Operation(**convolve(w)))

    replies = list(client.stream(iter(requests)))

    assert [reply.response.id for reply in replies] == [str(index) for index in range(100)]
    assert [index for index, reply in enumerate(replies) if reply.code] == [40]
    assert "channels" in replies[40].error_message
    for index in {*range(100)} - {40}:
        expected = reference.convolve(frames[index], weights[0 if index < 70 else 70])
        assert_fp32(array(replies[index].response.output), expected)


def test_data_may_come_as_a_second_input_field(client, rng):
    x = floats(rng, 1, 4, 4, 1)
    header = request(pb.Tensor(dtype="DATA_TYPE_FP32", shape=x.shape, data=b"stale"), FOCUS)
    payload = pb.RunRequest(input={"data": x.tobytes()})
    reply = client.call_raw(header.SerializeToString() + payload.SerializeToString())
    assert_array_equal(array(reply.output), reference.focus(x))
