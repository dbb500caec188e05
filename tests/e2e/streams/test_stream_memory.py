"""Streams that come and go leave nothing behind."""

from footage import OpenStream, encode, request_of
from test_idle_memory import MIB, needs_glibcs_malloc  # noqa: F401


def test_a_thousand_streams_leave_memory_flat(server, client):
    clips = [encode(codec, 2, tuning="bframes=0") for codec in ("h264", "h265")]

    def open_and_close(count):
        for number in range(count):
            stream = OpenStream(client)
            stream.send(*(request_of("still", packet, track=True) for packet in clips[number % 2]))
            assert stream.receive().outputs
            stream.close() if number % 4 < 2 else stream.cancel()
        return server.memory()

    warm = open_and_close(100)
    assert open_and_close(1000) < warm + 8 * MIB
