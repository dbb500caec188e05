"""Reads a video file or an RTSP camera through PyAV."""

import os
import re
import stat
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Any

import grpc
import numpy as np

from ._results import Error

CAMERA_TIMEOUT_SECONDS = 10
_SILENT = f"nothing came for {CAMERA_TIMEOUT_SECONDS} s"

# UDP loses packets. A long look at the stream would only make its first frames late.
_CAMERA_OPTIONS = {"rtsp_transport": "tcp", "fpsprobesize": "0", "analyzeduration": "1"}
# A playlist could otherwise name a URL.
_FILE_OPTIONS = {"protocol_whitelist": "file"}
# The codecs that the server decodes, by FFmpeg's names for them.
_SERVER_CODECS = {"h264": "h264", "hevc": "h265"}
_USUAL_RATE = 25
_SCHEME = re.compile(r"[A-Za-z][\w+.-]*://")


def is_url(location: str) -> bool:
    """Also of a mistyped one, unless a file has that name."""
    resembles = re.search(r"://|rtsps?(:|//)|:.*@", location, re.IGNORECASE | re.DOTALL)
    return bool(_SCHEME.match(location) or (resembles and not os.path.exists(location)))


def without_secrets(url: str) -> str:
    """Cameras take passwords before an @, in a query, and as KEY=VALUE in the path."""
    scheme = found[0] if (found := _SCHEME.match(url)) else ""
    user, _, rest = url.removeprefix(scheme).rpartition("@")
    if re.search("[?=]", user):  # The @ may be a part of a query's password.
        return f"{scheme}***"
    return scheme + re.sub(r"([?=]).*", r"\1***", rest, flags=re.DOTALL)


def _time_of(item: Any, stream: Any) -> float | None:
    start = (stream.container.start_time or 0) / 1e6
    return None if item.pts is None else float(item.pts * stream.time_base) - start


@dataclass(frozen=True, eq=False)
class Unit:
    """One picture: an access unit in Annex B form, or a frame that was decoded here."""

    time: float | None  # In seconds. Bare streams have none, nor has a camera's first packet.
    packet: bytes = b""
    frame: Any = None
    key: bool = True  # Decoding can start here.
    corrupt: bool = False
    hidden: bool = False  # It was trimmed off, but later pictures refer to it.

    def pixels(self) -> np.ndarray:
        return np.rot90(self.frame.to_ndarray(format="rgb24"), round(self.frame.rotation / 90))


class Source:
    """A file's path or a camera's URL. Only `name` may be shown."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        try:
            import av
        except ImportError:
            raise ImportError("video needs PyAV: pip install 'convlane[video]'") from None
        self._av = av
        self._location = os.fspath(location)
        self.live = is_url(self._location)
        self.name = without_secrets(self._location) if self.live else self._location
        if self.live and not self._location.startswith(("rtsp://", "rtsps://")):
            raise ValueError(f"{self.name}: a camera's URL starts with rtsp:// or rtsps://")
        if not self.live and not stat.S_ISREG(os.stat(location).st_mode):
            raise ValueError(f"{self.name}: a video must be a regular file")
        # These are known once `read` has given a unit.
        self.codec: str | None = None  # None if frames are decoded here.
        self.parameter_sets = b""  # From the SDP or the container; the packets may have none.
        self.period = 1 / _USUAL_RATE
        self.rotation = 0  # Clockwise.

    def read(self) -> Generator[Unit, None, None]:
        """Opens it anew. A camera's units end only with an error."""
        # If the program has turned FFmpeg's log on, that would repeat the URL.
        with self._av.logging.Capture() as log:
            try:
                with self._open() as container:
                    since = monotonic()
                    for unit in self._units(container):
                        # When a wait is cut off, FFmpeg first gives the packet that it held.
                        if self.live and monotonic() - since >= CAMERA_TIMEOUT_SECONDS:
                            raise self._error(_SILENT)
                        log.clear()
                        yield unit
                        since = monotonic()
                if not self.live:
                    return
                reason = "the stream ended"
            except self._av.error.ExitError:
                reason = _SILENT
            except self._av.FFmpegError as error:
                reason = str(error.strerror)
        raise self._error(reason)  # Out here, so that it does not keep FFmpeg's error and its URL.

    def _error(self, reason: str) -> Error:
        code = grpc.StatusCode.UNAVAILABLE if self.live else grpc.StatusCode.INVALID_ARGUMENT
        return Error(code, f"{self.name}: {reason}")

    def _open(self) -> Any:
        if not self.live:
            return self._av.open(f"file:{self._location}", container_options=_FILE_OPTIONS)
        return self._av.open(
            self._location, container_options=_CAMERA_OPTIONS, timeout=CAMERA_TIMEOUT_SECONDS
        )

    def _units(self, container: Any) -> Iterator[Unit]:
        stream = container.streams.best("video") or next(iter(container.streams.video), None)
        if stream is None or stream.codec_context is None:
            raise self._error("it has no video that FFmpeg can read")
        self.period = 1 / float(stream.guessed_rate or _USUAL_RATE)
        self.codec = _SERVER_CODECS.get(stream.codec_context.codec.canonical_name)
        container.flags &= ~self._av.container.Flags.gen_pts.value  # It guesses B-frames wrongly.
        if self.codec is None:
            for packet in container.demux(stream):
                for frame in self._decode(packet):
                    yield Unit(_time_of(frame, stream), frame=frame, corrupt=frame.is_corrupt)
        else:
            yield from self._access_units(container, stream)
        # FFmpeg ends such a file as it does a whole one.
        if len(index := stream.index_entries) and index[-1].pos + index[-1].size > container.size:
            raise self._error("the file is cut short, and lacks its last frames")

    def _access_units(self, container: Any, stream: Any) -> Iterator[Unit]:
        name = stream.codec_context.codec.canonical_name
        if not self.live:
            self.rotation = self._read_rotation(stream.index)
        sets = stream.codec_context.extradata or b""
        # From MP4's form, the filter itself puts them before each key frame.
        self.parameter_sets = sets if sets.startswith((b"\0\0\1", b"\0\0\0\1")) else b""
        annex_b = self._av.BitStreamFilterContext(f"{name}_mp4toannexb", stream)
        for packet in container.demux(stream):
            if packet.size == 0:
                continue
            time, key, corrupt = _time_of(packet, stream), packet.is_keyframe, packet.is_corrupt
            hidden, data = packet.is_discard, bytes(packet)
            try:
                data = b"".join(map(bytes, annex_b.filter(packet)))
            except self._av.FFmpegError:
                corrupt = True
            yield Unit(time, data, key=key, corrupt=corrupt, hidden=hidden)

    def _decode(self, packet: Any) -> list[Any]:
        try:
            return list(packet.decode())
        except self._av.InvalidDataError:
            return []

    def _read_rotation(self, index: int) -> int:
        """PyAV tells it only of a decoded frame."""
        with self._open() as container:
            for packet in container.demux(container.streams[index]):
                for frame in self._decode(packet):
                    return -round(frame.rotation / 90) % 4 * 90
        return 0
