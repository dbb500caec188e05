"""A poor link between one client and a server."""

import contextlib
import socket
import threading
import time

from harness import open_socket


class Relay:
    """Carries one connection. As a proxy does, it drops both sides when either fails.

    It stops carrying requests after `upload_bytes`, and carries replies at `download_rate` bytes a
    second. With `buffers`, it takes the replies from the server as fast as they come.
    """

    def __init__(self, server, upload_bytes=float("inf"), download_rate=None, buffers=False):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._ends = [open_socket(server.address)]
        self._ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        self._upload_bytes, self._download_rate = upload_bytes, download_rate
        self._buffers = buffers
        self.upload_ended = threading.Event()  # It has stalled, or was cut off before that.
        threading.Thread(target=self._upload, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._drop()
        for end in self._ends:
            end.close()

    def _drop(self):
        for end in self._ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _upload(self):
        with self._listener:
            self._ends.append(self._listener.accept()[0])
        far, near = self._ends
        threading.Thread(target=self._download, daemon=True).start()
        with contextlib.suppress(OSError):
            while data := near.recv(1 << 16):
                far.sendall(data)
                self._upload_bytes -= len(data)
                if self._upload_bytes <= 0:
                    self.upload_ended.set()
                    return
        self._drop()
        self.upload_ended.set()

    def _download(self):
        far, near = self._ends
        waiting = bytearray()
        with contextlib.suppress(OSError):
            while waiting := waiting or bytearray(far.recv(1 << 14)):
                with contextlib.suppress(BlockingIOError):
                    while self._buffers and (more := far.recv(1 << 20, socket.MSG_DONTWAIT)):
                        waiting += more
                near.sendall(piece := waiting[: 1 << 14])
                del waiting[: len(piece)]
                if self._download_rate:
                    time.sleep(len(piece) / self._download_rate)
        self._drop()
