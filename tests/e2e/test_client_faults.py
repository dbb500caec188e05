"""Clients that vanish, stall, cancel or never read harm nobody else, and leave nothing behind."""

import contextlib
import os
import resource
import select
import signal
import socket
import struct
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from harness import INFERENCE, PATIENCE_SECONDS, Server, open_socket, request, wait_until

FOCUS = {"focus": {}}
IMAGE = np.ones((8, 8, 1), np.float32)
LARGE_REQUEST = request(np.ones((2048, 2048), np.uint8), FOCUS)
LARGE_REPLY = request(IMAGE, {"upsample_nearest": {"scales": [256]}})


class Cable:
    """Carries one connection to the server, and goes dead once a mebibyte has passed one way."""

    def __init__(self, server):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._far = open_socket(server.address)
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.dead = threading.Event()
        threading.Thread(target=self._carry, daemon=True).start()

    def _carry(self):
        self._near = self._listener.accept()[0]
        self._listener.close()
        other = {self._near: self._far, self._far: self._near}
        carried = dict.fromkeys(other, 0)
        while max(carried.values()) < 1 << 20:
            for end in select.select(other, [], [])[0]:
                data = end.recv(1 << 16)
                other[end].sendall(data)
                carried[end] += len(data)
        self.dead.set()

    def cut(self):
        """With a reset, as when a machine restarts."""
        self._far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._far.close()
        self._near.close()


def stall(server, message, streaming):
    """A call whose connection has gone dead in the middle of its request or its reply."""
    cable = Cable(server)
    client = server.connect(cable.address)
    cable.call = client.stream(iter([message] * 3)) if streaming else client.call.future(message)
    assert cable.dead.wait(PATIENCE_SECONDS)
    return cable


def holds_nothing(server):
    gauges = ("requests_in_flight", "admitted_bytes", "unsent_bytes")
    return all(server.metric(f"convlane_{gauge}") == 0 for gauge in gauges)


def open_files(server):
    """Less the pipes, which a sanitizer opens to its symbolizer."""
    return sum(not file.is_fifo() for file in Path(f"/proc/{server.process.pid}/fd").iterdir())


@pytest.mark.parametrize("streaming", [False, True], ids=["unary", "stream"])
@pytest.mark.parametrize("message", [LARGE_REQUEST, LARGE_REPLY], ids=["request", "reply"])
def test_clients_that_stall_mid_message_and_then_vanish(message, streaming):
    with Server("--backend=cpu") as server:
        other = server.connect()
        other.run(IMAGE, FOCUS)
        files = open_files(server)
        cables = [stall(server, message, streaming) for _ in range(4)]
        assert other.call(message, PATIENCE_SECONDS).output.data
        for cable in cables:
            cable.cut()
        wait_until(lambda: holds_nothing(server) and open_files(server) <= files)


def test_streams_that_are_cancelled_at_any_point():
    with Server("--backend=cpu") as server:
        client = server.connect()
        for read in range(40):
            frames = [request(IMAGE * index, FOCUS) for index in range(100)]
            replies = client.stream(iter(frames))
            for frame in frames[:read]:
                assert next(replies).response.output.data == frame.input.data
            replies.cancel()
        wait_until(lambda: holds_nothing(server))


def test_many_connections_that_never_read_hold_a_bounded_sum():
    with Server("--backend=cpu", "--max-unsent=32MiB") as server:
        streams = []
        for count in range(1, 11):
            deaf = server.connect(options=[("grpc.http2.bdp_probe", 0)])
            streams.append(deaf.stream(iter([LARGE_REPLY])))
            wait_until(lambda count=count: server.metric("convlane_requests_total") == count)
        assert 32 << 20 < server.metric("convlane_unsent_bytes") < 49 << 20
        assert server.connect().run(IMAGE, FOCUS).shape == (4, 4, 4)


def test_questions_that_never_arrive_hold_no_threads():
    release = threading.Event()
    with Server("--backend=cpu") as server:
        client, tasks = server.connect(), f"/proc/{server.process.pid}/task"
        before = len(os.listdir(tasks))
        ask = client.channel.stream_unary(f"{INFERENCE}/ServerLive")
        calls = [ask.future(iter(release.wait, True)) for _ in range(200)]
        assert client.ask("ServerLive").live  # On the same connection, and so after their headers.
        after = len(os.listdir(tasks))
        for call in calls:
            call.cancel()
        release.set()
        assert after < before + 100


def test_sigterm_does_not_wait_for_requests_that_never_arrive():
    # With this grace, a server that waited would outlast the test's patience.
    with Server("--backend=cpu", "--grace=3600") as server, open_socket(server.address):
        cable = stall(server, LARGE_REQUEST, streaming=True)
        other_cable = stall(server, LARGE_REQUEST, streaming=False)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE_SECONDS) == 0
        cable.cut()
        other_cable.cut()


def test_sigterm_closes_the_port_though_a_connection_has_yet_to_speak():
    def is_closed():
        with contextlib.suppress(ConnectionRefusedError), open_socket(server.address):
            return False
        return True

    with Server("--backend=cpu", "--grace=3600") as server, open_socket(server.address):
        cable = stall(server, LARGE_REPLY, streaming=True)
        server.process.send_signal(signal.SIGTERM)
        wait_until(is_closed)
        assert server.process.poll() is None
        cable.cut()
        assert server.process.wait(PATIENCE_SECONDS) == 0


def test_sigterm_waits_only_the_grace_for_a_reply_that_is_never_read():
    with Server("--backend=cpu", "--grace=1") as server:
        cable = stall(server, LARGE_REPLY, streaming=True)
        start = time.monotonic()
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE_SECONDS) == 0
        assert time.monotonic() - start >= 1
        cable.cut()


def test_scrapers_that_stall_do_not_silence_the_metrics(server):
    with (
        open_socket(server.metrics_address) as first,
        open_socket(server.metrics_address) as second,
    ):
        for stalled in (first, second):
            stalled.sendall(b"GET /met")
        assert "convlane_requests_in_flight" in server.scrape()


def test_connections_are_not_held_to_the_soft_limit_on_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard - 1, hard))
    try:
        with Server("--backend=cpu") as server:
            assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
