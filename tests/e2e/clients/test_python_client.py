import asyncio
import io
import queue

import grpc
import numpy as np
import pytest
import reference
import tritonclient.grpc  # noqa: F401 (It defines the same protobuf names.)
from harness import Server, request, tensor, wait_until
from PIL import Image

PURPLE = np.full((160, 320, 3), (204, 0, 102), np.uint8)


@pytest.fixture
def client(convlane, address):
    with convlane.Client(address) as client:
        yield client


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def test_every_kind_of_frame(client):
    for frame, parameters in [
        (PURPLE, {}),
        (PURPLE[..., ::-1], {"format": "bgr"}),
        (Image.fromarray(PURPLE).convert("RGBA"), {}),
        (png(PURPLE), {}),
    ]:
        red, blue = client.predict("boxes", frame, **parameters)
        assert (red.label, red.box, blue.class_id) == ("red", (40, 80, 120, 140), 1)


def test_typed_results(client, pixels):
    assert client.predict("boxes", PURPLE, classes=["blue"]).labels == ["blue"]
    assert client.predict("boxes", PURPLE, score_threshold=np.float32(0.9)).boxes.shape == (0, 4)
    assert client.predict("colours", PURPLE, top_k=1).labels == ["red"]
    assert client.predict("regions", PURPLE[..., ::-1]).classes.min() == 2
    np.testing.assert_array_equal(client.predict("negative", pixels).pixels, 255 - pixels)
    assert {model.name: model.state for model in client.models()}["pair"] == "READY"


def test_tensors(client):
    a = np.arange(4, dtype=">f4")[None]
    assert client.infer("pair", {"b": a, "a": a})["product"].tolist() == [[0, 1, 4, 9]]


def test_operations(convlane, client, pixels):
    sums = convlane.conv(np.ones((1, 12, 1, 1)), [-1000], pads="same_upper", activation="relu")
    result = client.run(pixels, convlane.upsample(), convlane.focus(), sums)
    np.testing.assert_array_equal(result[..., 0], (4.0 * pixels.sum(2) - 1000).clip(0))
    assert result.flags.writeable and result.flags.aligned
    row = [[1, 5, 2, 0]]
    assert client.run(row, convlane.max_pool(3)).tolist() == [[5, 5, 5, 2]]
    assert client.run(row, convlane.min_pool((1, 2), strides=(1, 2), pads=0)).tolist() == [[1, 0]]
    shifted = client.run(row, convlane.filter([[0, 0, 1]], "replicate"), result_type=np.uint8)
    assert shifted.dtype == np.uint8 and shifted.tolist() == [[5, 2, 0, 0]]


def test_the_cpu_flushes_subnormals_only_in_sums_of_products(convlane, client):
    tiny = np.full((300, 300, 8), 1e-40, np.float32)
    for _ in range(2):
        kept = client.run(tiny, convlane.max_pool(3), backend="cpu")
        assert kept.tobytes() == tiny.tobytes()
        assert not client.run(tiny, convlane.conv(np.ones((8, 8, 1, 1))), backend="cpu").any()


def test_a_separable_filter_of_whole_numbers_is_exact(convlane, client, pixels):
    line = np.array([1, 4, 6, 4, 1])
    taps = np.outer(line, line * [-1, -1, 0, 1, 1])
    expected = reference.filter_image(pixels[None], taps)[0]
    np.testing.assert_array_equal(client.run(pixels, convlane.filter(taps)), expected)


def test_every_pixel_of_a_large_filter_beside_black(convlane, client, rng):
    picture = np.zeros((260, 310, 1), np.uint8)
    picture[:130, 100:] = rng.integers(0, 256, (130, 210, 1))
    taps = np.float32(rng.normal(0, 0.1, (25, 27)))
    expected = reference.filter_image(picture[None], taps)[0].clip(0, 255)
    result = client.run(picture, convlane.filter(taps), result_type=np.uint8)
    assert np.abs(result - expected).max() <= 0.505


def test_a_reply_past_grpcs_default_limit(convlane, client):
    assert (
        client.run(np.ones((540, 960, 3), np.uint8), convlane.upsample()).sum() == 1080 * 1920 * 3
    )


def test_refusals(convlane, client):
    with pytest.raises(convlane.Error, match="unknown model") as refusal:
        client.predict("absent", PURPLE)
    assert refusal.value.code == grpc.StatusCode.NOT_FOUND
    with pytest.raises(TypeError, match="a file's bytes, not its name"):
        client.predict("boxes", "photo.jpg")
    with pytest.raises(TypeError, match="for several frames, pass a list"):
        client.predict("boxes", PURPLE[None])


def test_a_stream_outlives_a_bad_frame(client):
    first, bad, last = client.predict_stream("boxes", [PURPLE, png(PURPLE)[:60], PURPLE // 2])
    assert (len(first.result), len(last.result), last.index) == (2, 1, 2)
    assert bad.error.code == grpc.StatusCode.INVALID_ARGUMENT


def test_a_stream_resends_operations_that_a_full_server_refused(convlane):
    weights = np.ones((200, 100, 1, 1), np.float32)
    frame = np.ones((1, 1, 100), np.uint8)
    with Server("--backend=cpu", "--max-admitted=50000000") as server:
        hogs = queue.Queue()
        hog = server.connect().stream(iter(hogs.get, None))
        large = tensor(np.zeros(49_950_000, np.uint8))
        hogs.put(request(frame, {"convolve": {"weights": large}}))
        next(hog)  # Its stream now keeps nearly all the room.

        with convlane.Client(server.address) as client:
            frames = queue.Queue()
            source = (frame for _ in iter(frames.get, None))
            replies = client.run_stream(source, convlane.conv(weights))
            frames.put(True)
            frames.put(True)
            assert "--max-admitted" in str(next(replies).error)
            assert "--max-admitted" in str(next(replies).error)
            hogs.put(None)
            wait_until(lambda: server.metric("convlane_admitted_bytes") == 0)
            frames.put(True)
            assert next(replies).result.ravel().tolist() == [100] * 200
            frames.put(None)
            assert list(replies) == []


def test_a_stream_raises_its_sources_error_after_the_replies(convlane, client):
    def frames():
        yield from ([[1.0]], [[2.0]])
        raise OSError("the camera is gone")

    replies = client.run_stream(frames(), convlane.filter([[3]]))
    assert [next(replies).result.item() for _ in range(2)] == [3, 6]
    with pytest.raises(OSError, match="camera"):
        next(replies)


def test_asyncio(convlane, address):
    async def frames():
        yield PURPLE
        yield PURPLE[..., ::-1]

    async def main():
        async with convlane.AsyncClient(address) as client:
            found, doubled = await asyncio.gather(
                client.predict("boxes", PURPLE), client.run([[2]], convlane.filter([[2]]))
            )
            assert (found.labels, doubled.item()) == (["red", "blue"], 4)
            replies = client.predict_stream("colours", frames())
            assert [reply.result.labels[0] async for reply in replies] == ["red", "blue"]
            with pytest.raises(convlane.Error, match="NOT_FOUND"):
                await client.infer("absent", {})

    asyncio.run(main())
