"""Requests of random shapes, each with the means to judge its reply."""

import functools
import io
from collections.abc import Callable
from dataclasses import dataclass

import models
import numpy as np
import reference
from grpc import StatusCode
from harness import SHARED, InferRequest, array, infer_request, outputs_of, request, tensor
from PIL import Image


@dataclass
class Case:
    kind: str
    data: bytes
    for_model: bool
    check: Callable | None  # Of the response. None if the request must be refused.
    refusal: StatusCode | None  # The one that it may, or must, get.


def case(kind, message, check=None, refusal=None):
    for_model = isinstance(message, InferRequest)
    return Case(kind, message.SerializeToString(), for_model, check, refusal)


def assert_near(actual, expected, tolerance):
    assert actual.shape == expected.shape, f"the shape is {actual.shape}, not {expected.shape}"
    if tolerance == 0 and np.array_equal(actual, expected):
        return
    error = np.abs(np.subtract(actual, expected, dtype=np.float64)).max()
    assert error <= tolerance, f"{actual.shape} is off by {error}; {tolerance} is allowed"


def operation_case(kind, x, operations, expected, tolerance=0):
    return case(
        kind,
        request(x, *operations),
        lambda reply: assert_near(array(reply.output), expected, tolerance),
    )


def model_case(kind, message, expected, tolerance=0, refusal=None):
    def check(reply):
        [output] = outputs_of(reply).values()
        assert_near(output, expected, tolerance)

    return case(kind, message, check, refusal)


def floats(rng, *shape):
    return rng.random(shape, np.float32) - 0.5


def small_input(rng):
    return floats(rng, rng.integers(1, 3), *2 * rng.integers(2, 13, 2), rng.integers(1, 7))


def convolve(rng, _client):
    x = small_input(rng)
    weights = floats(rng, rng.integers(1, 9), x.shape[3], *rng.integers(1, 4, 2))
    fields = {"strides": rng.integers(1, 3, 2).tolist(), "pads": rng.integers(0, 2, 4).tolist()}
    operation = {"convolve": {"weights": tensor(weights), **fields}}
    return operation_case(
        "convolve", x, [operation], reference.convolve(x, weights, **fields), 1e-5
    )


def filter_image(rng, _client):
    x, taps = small_input(rng), floats(rng, *rng.integers(1, 6, 2))
    operation = {"filter": {"taps": tensor(taps)}}
    return operation_case("filter", x, [operation], reference.filter_image(x, taps), 1e-5)


def chain(rng, _client):
    x = small_input(rng)
    operations = [{"focus": {}}, {"max_pool": {"kernel": [3]}}, {"upsample_nearest": {}}]
    expected = reference.upsample(reference.pool(reference.focus(x), [3, 3]))
    return operation_case("chain", x, operations, expected)


def tensors(rng, _client):
    x = floats(rng, rng.integers(1, 4), 3, *rng.integers(3, 25, 2))
    sums = reference.convolve(x.transpose(0, 2, 3, 1), models.EDGE_WEIGHTS, pads=[1] * 4)
    expected = np.maximum(sums, 0).transpose(0, 3, 1, 2)
    return model_case("tensors", infer_request("edges", x=x), expected, 1e-5)


def unloaded(rng, _client):
    x = floats(rng, rng.integers(1, 9), 8)
    return model_case("unloaded", infer_request("guest", x=x), -x, refusal=StatusCode.UNAVAILABLE)


def reloaded(rng, _client):
    x = floats(rng, 1, 8)
    message = infer_request("edition", x=x)
    message.outputs.add(name="y").parameters["classification"].int64_param = 1

    def check(reply):
        score, index, label = outputs_of(reply)["y"][4:].decode().split(":")
        number = int(reply.model_version)
        assert (int(index), int(label)) == (x.argmax(), number), "labels of another edition"
        assert abs(float(score) / number - x.max()) < 1e-5, "weights of another edition"

    return case("reloaded", message, check)


def encoded(picture, form, **options):
    file = io.BytesIO()
    picture.save(file, form, **options)
    return file.getvalue()


def as_sent(rng, picture, forms):
    """The form's name, the frame in that form, its pixels, and how far a decoder may be off."""
    form = rng.choice(forms)
    if form == "pixels":
        return form, np.asarray(picture), np.asarray(picture), 0
    if form == "PNG":
        return form, encoded(picture, form, compress_level=1), np.asarray(picture), 0
    subsampling, progressive = int(rng.integers(3)), rng.random() < 0.1
    file = encoded(picture, form, subsampling=subsampling, progressive=progressive)
    return form, file, np.asarray(Image.open(io.BytesIO(file))), 1


def small_frame(rng):
    pixels = rng.integers(0, 256, (*rng.integers(8, 49, 2), 3), np.uint8)
    return as_sent(rng, Image.fromarray(pixels), ["pixels", "JPEG", "PNG"])


@functools.cache
def photos():
    files = sorted((SHARED / "data/photos").glob("*.png"))
    return [Image.open(file).convert("RGB") for file in files]


def camera_frame(rng):
    photo = photos()[rng.integers(len(photos()))]
    size = 2 * int(rng.integers(320, 961)), 2 * int(rng.integers(240, 541))
    left, top = rng.integers(0, 40, 2).tolist()
    picture = photo.resize(size, Image.BILINEAR, (left, top, photo.width, photo.height))
    return as_sent(rng, picture, ["pixels", "JPEG", "JPEG"])


def negative(rng, _client, make_frame=small_frame):
    form, frame, pixels, slack = make_frame(rng)
    message = infer_request("negative", frame=frame)
    return model_case(f"{form}, own size", message, 255 - pixels, slack)


def thumbnail(rng, _client, make_frame=small_frame):
    form, frame, pixels, slack = make_frame(rng)
    side = models.THUMBNAIL_SIDE
    expected = np.asarray(Image.fromarray(pixels).resize((side, side), Image.BILINEAR), float)
    return model_case(
        f"{form}, resized", infer_request("thumbnail", frame=frame), expected, 1 + slack
    )


def camera_operation(rng, _client):
    x = camera_frame(rng)[2][None]
    return operation_case("focus on a camera's frame", x, [{"focus": {}}], reference.focus(x))


def detect(rng, client):
    """Beside the cpu back end, which the model tests hold to the network's published results."""
    form, frame, pixels, slack = camera_frame(rng)
    on_cpu = infer_request("detector", frame=pixels)
    on_cpu.parameters["backend"].string_param = "cpu"
    expected = outputs_of(client.call_model(on_cpu))
    # Which of two near-equal boxes survives NMS may differ, but not a sure class's best score.
    tolerance = 0.05 if slack else 0.002

    def check(reply):
        found = outputs_of(reply)
        for one, other in ((found, expected), (expected, found)):
            if len(one["scores"]) == 0 or one["scores"][0] < 0.6:
                continue
            same = other["classes"] == one["classes"][0]
            assert same.any(), f"class {one['classes'][0]} is missing"
            assert_near(one["scores"][:1], other["scores"][same][:1], tolerance)
            distance = np.abs(other["boxes"][same] - one["boxes"][0]).max(axis=1).min()
            assert distance < 0.15 * max(pixels.shape), f"the best box is {distance} pixels off"

    return case(f"{form}, detector", infer_request("detector", frame=frame), check)


def bad(rng, _client):
    x, kind = small_input(rng), rng.integers(5)
    if kind == 0:
        return case(
            "refused", request(x[:, 1:], {"focus": {}}), refusal=StatusCode.INVALID_ARGUMENT
        )
    if kind == 1:
        huge = request(
            x[:1, :4, :4, :1], {"upsample_nearest": {"scales": [rng.integers(5000, 9000)]}}
        )
        return case("refused", huge, refusal=StatusCode.RESOURCE_EXHAUSTED)
    if kind == 2:
        absent = infer_request(f"absent-{rng.integers(1 << 60)}", x=x)
        return case("refused", absent, refusal=StatusCode.NOT_FOUND)
    if kind == 3:
        return case("refused", infer_request("edges", x=x[0]), refusal=StatusCode.INVALID_ARGUMENT)
    # Large enough for a GPU's decoder.
    noise = Image.fromarray(rng.integers(0, 256, (*rng.integers(128, 160, 2), 3), np.uint8))
    file = encoded(noise, rng.choice(["JPEG", "JPEG", "PNG"]), compress_level=0)
    cut_short = infer_request(
        str(rng.choice(["negative", "thumbnail"])), frame=file[: len(file) // 2]
    )
    return case("refused", cut_short, refusal=StatusCode.INVALID_ARGUMENT)


SMALL = [convolve, filter_image, chain, tensors, unloaded, reloaded, negative, thumbnail, bad]
CAMERAS = [
    *[detect] * 3,
    *[functools.partial(thumbnail, make_frame=camera_frame)] * 2,
    functools.partial(negative, make_frame=camera_frame),
    camera_operation,
]
