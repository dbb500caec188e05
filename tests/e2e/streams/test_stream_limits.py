"""What streams may hold, overload, and how streams end."""

import signal
from dataclasses import replace

import grpc
import numpy as np
import pytest
from footage import OpenStream, call, encode, play, reply_of, request_of
from harness import PATIENCE_SECONDS, Server, refusal, save_model, wait_until

HELD = ["convlane_video_decoders", "convlane_video_decoder_bytes", "convlane_trackers"]


def held(server):
    return [server.metric(name) for name in [*HELD, "convlane_admitted_bytes"]]


def start(client, packets, **parameters):
    """A stream that has had its first reply, and holds packets."""
    stream = OpenStream(client)
    stream.send(*(request_of("still", packet, **parameters) for packet in packets))
    return stream, stream.receive()


@pytest.mark.parametrize("end", [OpenStream.close, OpenStream.cancel])
def test_a_decoder_and_a_tracker_end_with_their_stream(server, client, end):
    stream, first = start(client, encode("h264")[:6], track=True)
    assert first.outputs
    assert all(held(server)[:3])
    end(stream)
    wait_until(lambda: not any(held(server)))


def test_an_error_that_ends_the_stream_frees_them_too(server, client):
    requests = [request_of("still", packet) for packet in encode("h264", 100)]
    requests[8].model_name = "missing"
    replies = call(client, requests, metadata=[("triton_grpc_error", "true")])
    assert refusal(list, replies).code() == grpc.StatusCode.NOT_FOUND
    wait_until(lambda: not any(held(server)))


def test_stopping_refuses_the_pictures_that_may_be_ahead_of_their_turn(models):
    with Server("--models", models) as server:
        client = server.connect()
        stream, first = start(client, encode("h264")[:5])  # 0, 3, 1, 2 and 6.
        wait_until(lambda: server.metric("convlane_video_packets_total") == 5)
        server.process.send_signal(signal.SIGTERM)
        replies = [first, *(stream.receive() for _ in range(4))]
        answered = [reply.index for reply in replies if reply.outputs]
        assert answered == list(range(len(answered)))
        codes = {reply.parameters["status_code"] for reply in replies[len(answered) :]}
        assert codes == {grpc.StatusCode.UNAVAILABLE.value[0]}
        assert refusal(stream.receive).code() == grpc.StatusCode.UNAVAILABLE
        stream.cancel()
        client.channel.close()
        server.process.wait(PATIENCE_SECONDS)


@pytest.mark.parametrize("flag", ["--max-decoders", "--max-trackers"])
def test_their_number_is_bounded_and_shared(models, flag):
    packets = encode("h264")[:6]
    with Server("--models", models, f"{flag}=2") as server:
        greedy, other, late = (server.connect() for _ in range(3))
        streams = [start(client, packets, track=True) for client in (greedy, greedy, other, late)]
        assert [flag in first.error for _, first in streams] == [False, True, False, True]
        assert "this connection holds 1, and may hold only as many as" in streams[1][1].error
        assert f"all 2 that {flag} allows are in use" in streams[3][1].error
        for stream, _ in streams:
            assert len(stream.close()) == 5
        wait_until(lambda: not any(held(server)))
        assert all(reply.outputs for reply in play(late, packets, "still", track=True))


def test_their_memory_is_bounded(models):
    with Server("--models", models, "--max-decoder-memory=4MiB") as server:
        client = server.connect()
        replies = play(client, encode("h264", 6, (640, 480)), "still")
        assert "--max-decoder-memory" in replies[-1].error
        wait_until(lambda: not any(held(server)))
        assert all(reply.outputs for reply in play(client, encode("h264"), "still"))


def test_overload_skips_a_cameras_pictures_but_none_of_a_files(tmp_path):
    graph = """(float[1, 3, 128, 128] x) => (float[1, 3, 128, 128] y) {
        a = Conv<pads = [2, 2, 2, 2]>(x, first) b = Relu(a) c = Conv<pads = [2, 2, 2, 2]>(b, second)
        d = Relu(c) y = Conv(d, last) }"""
    shapes = {"first": (48, 3, 5, 5), "second": (48, 48, 5, 5), "last": (3, 48, 1, 1)}
    weights = {name: np.full(shape, 1 / np.prod(shape[1:])) for name, shape in shapes.items()}
    save_model(tmp_path / "slow.onnx", graph, "frames {} image {}", **weights)
    packets = encode("h264", 70, (32, 32))
    with Server("--backend=cpu", "--models", tmp_path) as server:
        client = server.connect()
        file = play(client, packets, "slow")
        assert {reply.state for reply in file} == {"answered"}

        live = play(client, packets, "slow", newest_wins=True)
        states = [reply.state for reply in live]
        assert set(states) == {"answered", "overload"}
        assert states[-1] == "answered"
        for reply in filter(lambda reply: reply.outputs, live):
            assert (
                abs(reply.outputs["image"] - file[reply.index].outputs["image"].astype(int)).max()
                <= 1
            )
        assert server.metric("convlane_skipped_total", reason="overload") == states.count(
            "overload"
        )
        assert server.metric("nv_inference_request_success") == 70 + states.count("answered")


def test_large_packets_that_a_decoder_holds_do_not_stall_their_stream(client):
    filler = b"\0\0\1\x0c" + b"\xff" * (31 << 20) + b"\x80"
    packets = encode("h264", 8, tuning="bframes=3:b-pyramid=1")
    requests = (request_of("still", replace(p, data=p.data + filler)) for p in packets)
    assert sorted(reply_of(each).index for each in call(client, requests)) == list(range(8))
