"""One connection costs the others nothing, and loses nothing that was computed for it."""

import contextlib
import queue
import re
import time

import numpy as np
import pytest
from certificates import Identity
from grpc import StatusCode
from harness import PATIENCE_SECONDS, Server, array, refusal, request, wait_until
from relay import Relay

MIB = 1 << 20
SAME = {"max_pool": {"kernel": [1]}}
IMAGE = np.ones((8, 8, 1), np.uint8)
# The buffers then hold 96 MiB, of which 24 may have stalled.
SMALL = ["--backend=cpu", "--max-admitted=32MiB", "--max-message=16MiB", "--frame-pool=16MiB"]
CUT_OFF = "convlane_connections_cut_off_total"


def blank(size, *operations):
    return request(np.zeros((size // 1024, 1024), np.uint8), *operations or [SAME])


@pytest.fixture(params=["plain", "tls"])
def secured(request, tmp_path):
    """The server's flags, and the client's credentials."""
    if request.param == "plain":
        return [], None
    identity = Identity(tmp_path, "server")
    return identity.flags, identity.trusted()


def never_read(server, streams, credentials=None):
    """Streams that fill their windows with small replies, and then write on."""
    client = server.connect(credentials=credentials, options=[("grpc.http2.bdp_probe", 0)])
    frames = [blank(80 << 10)] * 2 + [request(IMAGE, SAME)] * 64 + [blank(MIB)] * 8
    return [client.stream(iter(frames)) for _ in range(streams)]


@pytest.mark.parametrize("streams", [16, 64], ids=["stalls", "floods"])
def test_a_client_that_writes_and_never_reads_is_cut_off(secured, streams):
    flags, credentials = secured
    with Server(*SMALL, *flags) as server:
        other = server.connect(credentials=credentials)
        calls = never_read(server, streams, credentials)

        def is_cut_off():
            assert other.call(blank(MIB), PATIENCE_SECONDS).output.data
            assert server.metric("convlane_buffered_bytes", memory="heap") < 128 * MIB
            return server.metric(CUT_OFF) > 0

        wait_until(is_cut_off)
        wait_until(lambda: re.search(r"WARNING cut off 127.0.0.1:\d+: it holds", server.log()))
        wait_until(lambda: server.metric("convlane_buffered_bytes") < MIB)
        assert refusal(list, calls[0]).code() == StatusCode.UNAVAILABLE
        assert server.connect(credentials=credentials).is_serving()
        assert server.metric(CUT_OFF) == 1


def test_a_client_that_never_reads_does_not_keep_the_pool():
    with Server("--backend=cpu", "--frame-pool=16MiB") as server:
        calls = never_read(server, 8)

        def is_cut_off():
            assert server.metric("convlane_buffered_bytes", memory="pool") <= 12 * MIB
            return server.metric(CUT_OFF, reason="unread") == 1

        wait_until(is_cut_off)
        assert refusal(list, calls[0]).code() == StatusCode.UNAVAILABLE


def test_stalled_uploads_are_cut_off_and_a_busy_client_is_not(secured):
    flags, credentials = secured
    with Server(*SMALL, *flags) as server, contextlib.ExitStack() as relays:
        busy, calls = server.connect(credentials=credentials), []
        for _ in range(30):
            relay = relays.enter_context(Relay(server, upload_bytes=7 * MIB))
            stalling = server.connect(relay.address, credentials=credentials)
            calls.append(stalling.call.future(blank(8 * MIB)))
            assert relay.upload_ended.wait(PATIENCE_SECONDS)
            assert busy.call(blank(2 * MIB), PATIENCE_SECONDS).output.data
        wait_until(lambda: server.metric(CUT_OFF) >= 27)
        wait_until(lambda: server.metric("convlane_buffered_bytes") <= 25 * MIB)
        wait_until(lambda: "has stopped sending" in server.log())
        assert server.connect(credentials=credentials).is_serving()


def test_a_heavy_client_keeps_its_connection(secured, rng):
    """It holds far more than stalled clients may, for longer than they may."""
    flags, credentials = secured
    frame = rng.integers(0, 256, (1024, 1024), np.uint8)
    with Server(*SMALL, *flags) as server:
        client, end = server.connect(credentials=credentials), time.monotonic() + 5
        while time.monotonic() < end:
            for call in [client.call.future(request(frame, SAME)) for _ in range(80)]:
                if call.code() == StatusCode.OK:
                    assert np.array_equal(array(call.result().output), frame)
                else:
                    assert "--max-admitted" in call.details()
        assert server.metric(CUT_OFF) == 0


def test_a_short_pause_in_reading_loses_nothing():
    with Server("--backend=cpu") as server:
        (replies,) = never_read(server, 1)
        time.sleep(4)
        assert [reply.code for reply in replies] == [0] * 74


@pytest.mark.parametrize("buffers", [False, True], ids=["link", "proxy"])
@pytest.mark.parametrize("streaming", [False, True], ids=["unary", "stream"])
def test_sigterm_delivers_replies_over_a_slow_link(secured, streaming, buffers):
    flags, credentials = secured
    message = request(IMAGE, {"upsample_nearest": {"scales": [192]}})
    with (
        Server("--backend=cpu", "--grace=3600", *flags) as server,
        Relay(server, download_rate=500_000, buffers=buffers) as relay,
    ):
        client, frames = server.connect(relay.address, credentials=credentials), queue.Queue()
        frames.put(message)
        call = client.stream(iter(frames.get, None)) if streaming else client.call.future(message)
        wait_until(lambda: server.metric("convlane_requests_total", status="OK") == 1)
        server.process.terminate()
        reply = next(call).response if streaming else call.result()
        assert array(reply.output).shape == (1536, 1536, 1)
        assert server.process.wait(PATIENCE_SECONDS) == 0
        frames.put(None)


def test_a_client_may_ping_often():
    options = [("grpc.keepalive_time_ms", 200), ("grpc.http2.max_pings_without_data", 0)]
    with Server("--backend=cpu") as server:

        def frames():
            yield request(IMAGE, SAME)
            time.sleep(6)
            yield request(IMAGE, SAME)

        assert len(list(server.connect(options=options).stream(frames()))) == 2
