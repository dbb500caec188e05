"""Bad requests get a status that names the field, and the server goes on."""

import re

import grpc
import numpy as np
import pytest
from harness import INFERENCE, MESSAGES, InferRequest, Server, pb, refusal, request, tensor

FOCUS = {"focus": {}}
IMAGE = np.ones((8, 8, 4), np.float32)


def ones(*shape, dtype=np.float32):
    return tensor(np.ones(shape, dtype))


def stated(*shape, data=b"", dtype="DATA_TYPE_FP32", **fields):
    return pb.Tensor(dtype=dtype, shape=shape, data=data, **fields)


def convolve(**fields):
    return request(IMAGE, {"convolve": {"weights": ones(2, 4, 3, 3), **fields}})


def pool(**fields):
    return request(IMAGE, {"max_pool": fields})


def upsample(x, *scales):
    return request(x, {"upsample_nearest": {"scales": scales}})


INVALID = {
    "input is missing": pb.RunRequest(operations=[FOCUS]),
    "input.shape is missing": request(stated(), FOCUS),
    "input.dtype is missing": request(stated(2, 2, 1, dtype=0), FOCUS),
    "input.dtype is 9": request(stated(2, 2, 1, dtype=9), FOCUS),
    r"input.shape is \[2, 0, 1\]": request(stated(2, 0, 1), FOCUS),
    "input.shape.*negative": request(stated(2, -2, 1), FOCUS),
    "input.shape.*4294967296": request(stated(2**32, 2**32, 1), FOCUS),
    "input.shape.*9 axes": request(stated(*[1] * 9), FOCUS),
    r"input.shape is \[4\].*expected 3 axes": request(ones(4), FOCUS),
    "input.data has 15 bytes; expected 16": request(stated(2, 2, 1, data=bytes(15)), FOCUS),
    "input.data has 17 bytes; expected 16": request(stated(2, 2, 1, data=bytes(17)), FOCUS),
    "input.row_stride_bytes is 4;": request(stated(2, 2, 1, row_stride_bytes=4), FOCUS),
    "input.row_stride_bytes is 9;": request(stated(2, 2, 1, row_stride_bytes=9), FOCUS),
    "input.row_stride_bytes is 46": request(stated(4, 2, 1, row_stride_bytes=2**62), FOCUS),
    "operations is empty": request(IMAGE),
    "operations has 257": request(IMAGE, *[FOCUS] * 257),
    r"operations\[1\]: it has no kind": request(IMAGE, FOCUS, {}),
    "layout is 7": request(IMAGE, FOCUS, layout=7),
    "precision is 7": request(IMAGE, FOCUS, precision=7),
    "result_type is 7": request(IMAGE, FOCUS, result_type=7),
    "tpu.*cuda": request(IMAGE, FOCUS, backend="tpu"),
    r"operations\[0\].convolve: weights.shape is missing": request(IMAGE, {"convolve": {}}),
    "weights.dtype is UINT8": convolve(weights=ones(2, 4, 3, 3, dtype=np.uint8)),
    "weights.data has 4 bytes.*288": convolve(weights=stated(2, 4, 3, 3, data=bytes(4))),
    r"weights.shape is \[3, 3\]": convolve(weights=ones(3, 3)),
    "4 channels.*3|3.*4 channels": convolve(weights=ones(2, 3, 3, 3)),
    r"HWIO weights \[5, 5, 3, 2\].*4 channels": convolve(
        weights=ones(5, 5, 3, 2), weight_layout="WEIGHT_LAYOUT_HWIO"
    ),
    "groups is 0": convolve(groups=0),
    "groups": convolve(weights=ones(3, 2, 3, 3), groups=2),
    r"bias.shape is \[3\]; expected \[2\]": convolve(bias=ones(3)),
    "strides has 3 values; expected 2": convolve(strides=[1, 1, 1]),
    "spatial axis 1: stride is 0": convolve(strides=[1, 0]),
    "dilation is 4611686018427387904": convolve(dilations=[2**62]),
    "pads has 2 values; expected 4": convolve(pads=[1, 1]),
    "pad before is -1": convolve(pads=[-1]),
    "auto_pad": convolve(pads=[1], auto_pad="AUTO_PAD_VALID"),
    "spatial axis 0.*empty": convolve(dilations=[4]),
    "activation.kind is 40": convolve(activation={"kind": 40}),
    "min <= max": convolve(activation={"kind": "KIND_CLIP", "min": 1, "max": 0}),
    "only a leaky ReLU": convolve(activation={"kind": "KIND_RELU", "slope": 0.1}),
    "filter.*63": request(IMAGE, {"filter": {"taps": ones(64, 1)}}),
    "filter.*taps": request(IMAGE, {"filter": {"taps": ones(3, 3, 3)}}),
    r"taps.shape is \[3\]": request(IMAGE, {"filter": {"taps": ones(3)}}),
    "focus.*even": request(IMAGE[1:], FOCUS),
    r"scales is \[0, 0\]": upsample(IMAGE, 0),
    "upsample_nearest.*elements": upsample(IMAGE, 2**31 - 1),
    "kernel is missing": pool(),
    r"kernel is \[33, 33\]": pool(kernel=[33]),
    "expected odd": pool(kernel=[2]),
    "less than the kernel": pool(kernel=[3], pads=[3]),
    "the limit is 65536": request(IMAGE, FOCUS, id="x" * 70_000),
    "besides its tensors' data": convolve(bias=stated(*[1] * 70_000)),
}

EXHAUSTED = {
    "--max-output": upsample(IMAGE, 1500),
    "--max-tensor": upsample(IMAGE, 2500),
    "--max-work": convolve(weights=ones(2, 4, 300, 300), pads=[3000]),
}


def assert_refused(client, message, code, pattern):
    error = refusal(client.call, message)
    assert error.code() == code, error.details()
    assert re.search(pattern, error.details()), error.details()
    assert client.run(IMAGE, FOCUS).shape == (4, 4, 16)


@pytest.mark.parametrize("pattern", INVALID)
def test_invalid(client, pattern):
    assert_refused(client, INVALID[pattern], grpc.StatusCode.INVALID_ARGUMENT, pattern)


@pytest.mark.parametrize("flag", EXHAUSTED)
def test_too_much(client, backend, flag):
    message = pb.RunRequest(backend=backend)
    message.MergeFrom(EXHAUSTED[flag])
    assert_refused(client, message, grpc.StatusCode.RESOURCE_EXHAUSTED, flag)


def test_intermediate_tensors_count_as_admitted_on_the_cpu():
    grow = {"upsample_nearest": {"scales": [256]}}
    pool = {"max_pool": {"kernel": [3]}}
    shrink = {"max_pool": {"kernel": [1], "strides": [256]}}
    image = np.ones((8, 8, 1), np.float32)
    with Server("--backend=cpu", "--max-admitted=24MiB") as server:
        client = server.connect()
        # 16 MiB each: two are alive at once, however many follow one another.
        message = request(image, grow, *[pool] * 6, shrink)
        assert_refused(client, message, grpc.StatusCode.RESOURCE_EXHAUSTED, "--max-admitted")
    with Server("--backend=cpu", "--max-admitted=72MiB") as server:
        np.testing.assert_array_equal(server.connect().run(image, *message.operations), image)


def test_many_tiny_parts_of_a_4d_convolution_count_as_work_on_the_cpu(client):
    line = np.ones((100_000, 1, 1, 1, 1), np.uint8)
    message = request(line, {"convolve": {"weights": ones(1, 1, 50, 1, 1, 1)}}, backend="cpu")
    assert_refused(client, message, grpc.StatusCode.RESOURCE_EXHAUSTED, "--max-work")


@pytest.mark.parametrize("message", [b"\x0a\x05ab", b"\x00", b"\xff" * 20, b"\x12\x01\xff"])
def test_bytes_that_are_no_request(client, message):
    error = refusal(client.call_raw, message)
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "not a valid" in error.details()


@pytest.mark.parametrize("method", ["ServerLive", "RepositoryModelLoad"])
def test_a_large_question_is_refused_before_it_is_parsed(client, method):
    error = refusal(client.channel.unary_unary(f"{INFERENCE}/{method}"), b"\x78\x00" * 40_000)
    assert "the limit is 65536" in error.details()


def test_typed_contents_are_bounded_before_they_are_parsed():
    def refusal_of(*inputs):
        return refusal(server.connect().call_model, InferRequest(inputs=inputs)).details()

    with Server("--max-admitted=8MiB") as server:
        assert "4096 fields" in refusal_of({"contents": {"bytes_contents": [b""] * 50_000}})
        assert "is 65536" in refusal_of(*[{"contents": {"bytes_contents": [b""] * 4000}}] * 20)
        assert "is 65536" in refusal_of({"shape": [1] * 70_000})
        assert "--max-admitted" in refusal_of({"contents": {"int64_contents": [0] * (1 << 20)}})
        assert "unknown model" in refusal_of({"contents": {"fp32_contents": [0] * (1 << 18)}})


def test_refused_typed_contents_keep_their_id_on_a_stream(client):
    message = InferRequest(id="7", inputs=[{"contents": {"bytes_contents": [b""] * 50_000}}])
    stream = client.channel.stream_stream(f"{INFERENCE}/ModelStreamInfer")
    (reply,) = stream(iter([message.SerializeToString()]))
    answer = MESSAGES["inference.ModelStreamInferResponse"].FromString(reply)
    assert answer.infer_response.id == "7"
    assert "4096 fields" in answer.error_message


def test_an_id_that_is_not_text_does_not_spoil_its_stream(client):
    stream = client.channel.stream_stream(
        "/convlane.v1.Operations/RunStream", None, pb.RunStreamResponse.FromString
    )
    bad, good = stream(iter([b"\x3a\x02a\xff", request(IMAGE, FOCUS).SerializeToString()]))
    assert (bad.response.id, good.code) == ("a...", 0)
    assert "not a valid" in bad.error_message


def test_an_absent_back_end_is_an_error_not_a_fallback():
    with Server(env={"CUDA_VISIBLE_DEVICES": ""}) as server:
        assert server.backend == "cpu"
        for name in ("cuda", "cudnn"):
            message = request(IMAGE, FOCUS, backend=name)
            assert_refused(server.connect(), message, grpc.StatusCode.UNAVAILABLE, name)


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_max_message(compression):
    with Server("--backend=cpu", "--max-message=1MiB") as server:
        call = server.connect().call
        assert call(request(IMAGE, FOCUS), compression=compression).output.shape == [4, 4, 16]
        large = request(np.zeros((2048, 1024), np.uint8), FOCUS)
        error = refusal(call, large, compression=compression)
        assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
