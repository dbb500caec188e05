"""Clips in which each frame tells its number, and an RTSP camera on loopback that plays one."""

import contextlib
import json
import select
import socket
import socketserver
import subprocess
import threading

import av
import numpy as np
from harness import PATIENCE_SECONDS, open_socket, program, wait_until

FRAMES = 40
RATE = 25
WIDTH, HEIGHT = 128, 96
PASSWORD = "hunter2"

# B-frames, and a key frame in every ten.
OPTIONS = {
    "libx264": {"x264-params": "keyint=10:bframes=2:b-adapt=0:scenecut=0:qp=10"},
    "libx265": {"x265-params": "keyint=10:bframes=2:b-adapt=0:scenecut=0:qp=10:log-level=none"},
    "mpeg4": {"qmin": "1", "qmax": "1"},
}


def frame_of(number):
    """Its grey level tells the number."""
    return np.full((HEIGHT, WIDTH, 3), 90 + 4 * (number % FRAMES), np.uint8)


def number_of(score):
    """From the score of the known model `boxes`."""
    return round((score * 255 - 90) / 4)


def write_clip(path, encoder="libx264", frames=None, rotation=0, rate=RATE, mirrored=False):
    """A player turns it clockwise by `rotation`, and then mirrors it if asked."""
    if frames is None:
        frames = [frame_of(number) for number in range(FRAMES)]
    with av.open(str(path), "w") as clip:
        height, width, _ = frames[0].shape
        stream = clip.add_stream(encoder, rate, OPTIONS[encoder], width=width, height=height)
        if rotation or mirrored:
            stream.set_display_rotation(-rotation, hflip=mirrored)
        for pixels in frames:
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        clip.mux(stream.encode())
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Camera:
    """mediamtx, with RTSP over TCP alone and a password, and FFmpeg playing a clip into it.

    With an identity, it also serves `tls_url`.
    """

    def __init__(self, clip, identity=None):
        self._clip = clip
        self._log = clip.with_name("mediamtx.log")
        self._settings = clip.with_name("mediamtx.yml")
        self._processes = []
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"rtsp://admin:{PASSWORD}@{self.address}/door?token={PASSWORD}"
        permissions = [{"action": "publish"}, {"action": "read"}]
        settings = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
            "rtspAddress": self.address,
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": "admin", "pass": PASSWORD, "permissions": permissions}],
            "paths": {"door": {}},
        }
        if identity:
            tls_address = f"127.0.0.1:{free_port()}"
            self.tls_url = f"rtsps://admin:{PASSWORD}@{tls_address}/door"
            settings |= {
                "rtspEncryption": "optional",
                "rtspsAddress": tls_address,
                "rtspServerCert": str(identity.certificate),
                "rtspServerKey": str(identity.key),
            }
        self._settings.write_text(json.dumps(settings))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        play = ["-v", "error", "-re", "-stream_loop", "-1", "-i", self._clip, "-c", "copy"]
        publish = ["-f", "rtsp", "-rtsp_transport", "tcp", self.url]
        with self._log.open("w") as log:
            self._run([program("mediamtx"), self._settings], log, "listener opened")
            self._run([program("ffmpeg"), *play, *publish], log, "is publishing")

    def stop(self):
        while self._processes:
            process = self._processes.pop(0)
            process.kill()
            process.wait(PATIENCE_SECONDS)

    def wait_for_frames(self, count):
        """Until it has sent so many more."""
        read = ["-v", "quiet", "-rtsp_transport", "tcp", "-i", self.url, "-c", "copy"]
        discard = ["-frames:v", str(count), "-f", "null", "-"]
        subprocess.run([program("ffmpeg"), "-nostdin", *read, *discard], check=True)

    def _run(self, words, log, ready):
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._processes.append(process)
        wait_until(lambda: ready in self._log.read_text() or process.poll() is not None)
        assert process.poll() is None, self._log.read_text()


class CountingRelay(socketserver.ThreadingTCPServer):
    """Carries any number of connections to a server, and counts the bytes that go to it."""

    daemon_threads = True

    def __init__(self, address):
        super().__init__(("127.0.0.1", 0), None)
        self._server_address = address
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.pieces = []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def finish_request(self, near, _):
        with open_socket(self._server_address) as far, contextlib.suppress(OSError):
            while data := (end := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                self.pieces += [len(data)] * (end is near)
                (far if end is near else near).sendall(data)
