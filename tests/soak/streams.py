"""gRPC streams straight on a socket, one at a time.

grpcio hands each message of a stream between three threads, which costs more than serving it.
"""

import socket
import struct

from harness import PATIENCE_SECONDS, open_socket

# RFC 9113's numbers.
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE = 4, 5
CANCEL = 8
FIRST_WINDOW, WIDE_WINDOW = 65535, 1 << 30


def headers_for(path):
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "soak"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    literals = (f"\0{chr(len(name))}{name}{chr(len(text))}{text}" for name, text in fields.items())
    return "".join(literals).encode()


class Connection:
    def __init__(self, address):
        self._socket = open_socket(address)
        self._socket.settimeout(PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self._socket.makefile("rb", 1 << 16)
        self._settings = {INITIAL_WINDOW_SIZE: FIRST_WINDOW, MAX_FRAME_SIZE: 1 << 14}
        self._stream = -1
        self._credit = {0: FIRST_WINDOW}  # By stream; a stream's is beyond its initial window.
        self._received = 0
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        ours = struct.pack(">HIHI", INITIAL_WINDOW_SIZE, WIDE_WINDOW, MAX_FRAME_SIZE, 1 << 20)
        self._write(SETTINGS, 0, 0, ours)
        self._write(WINDOW_UPDATE, 0, 0, struct.pack(">I", WIDE_WINDOW))

    def close(self):
        self._file.close()
        self._socket.close()

    def replies(self, path, messages):
        """Sends them all, and yields each reply's bytes. Closing it early cancels the stream."""
        stream = self._stream = self._stream + 2
        self._credit = {0: self._credit[0], stream: 0}
        self._write(HEADERS, END_HEADERS, stream, headers_for(path))
        body = memoryview(b"".join(struct.pack(">BI", 0, len(each)) + each for each in messages))
        arrived = bytearray()
        try:
            while True:
                body = self._send(body)
                kind, flags, to, payload = self._read()
                if to != stream:
                    continue
                assert kind != RST_STREAM, f"the stream was reset: {payload}"
                if kind == HEADERS and flags & END_STREAM:
                    return
                arrived += payload if kind == DATA else b""
                while len(arrived) >= (end := 5 + int.from_bytes(arrived[1:5], "big")):
                    yield bytes(arrived[5:end])
                    del arrived[:end]
        except GeneratorExit:
            self._write(RST_STREAM, 0, stream, struct.pack(">I", CANCEL))

    def _send(self, body):
        """Returns what flow control holds back."""
        while True:
            window = self._settings[INITIAL_WINDOW_SIZE] + self._credit[self._stream]
            size = min(len(body), self._settings[MAX_FRAME_SIZE], self._credit[0], window)
            if size <= 0:
                return body
            self._write(DATA, END_STREAM if size == len(body) else 0, self._stream, body[:size])
            self._credit = {stream: credit - size for stream, credit in self._credit.items()}
            body = body[size:]

    def _write(self, kind, flags, stream, payload):
        self._socket.sendall(struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload)

    def _read(self):
        """The next frame, once the connection has done its part."""
        first, flags, stream = struct.unpack(">IBI", self._file.read(9))
        kind, payload = first & 255, self._file.read(first >> 8)
        assert kind != GOAWAY, f"the server hung up: {payload}"
        if kind == SETTINGS and not flags & ACK:
            self._settings.update(struct.iter_unpack(">HI", payload))
            self._write(SETTINGS, ACK, 0, b"")
        elif kind == PING and not flags & ACK:
            self._write(PING, ACK, 0, payload)
        elif kind == WINDOW_UPDATE and stream in self._credit:
            self._credit[stream] += int.from_bytes(payload, "big")
        elif kind == DATA:
            self._received += len(payload)
            if self._received > WIDE_WINDOW // 2:
                self._write(WINDOW_UPDATE, 0, 0, struct.pack(">I", self._received))
                self._received = 0
        return kind, flags, stream, payload
