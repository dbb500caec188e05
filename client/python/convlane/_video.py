"""Reads a video file or an RTSP camera through PyAV."""

import errno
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
_UNTRUSTED = (
    "TLS failed, most likely because the camera's certificate is not trusted or does not name "
    "this address; see camera_ca and camera_insecure"
)

# UDP loses packets. A long look at the stream would only make its first frames late.
_CAMERA_OPTIONS = {"rtsp_transport": "tcp", "fpsprobesize": "0", "analyzeduration": "1"}
# A playlist could otherwise name a URL.
_FILE_OPTIONS = {"protocol_whitelist": "file"}
# The codecs that the server decodes, by FFmpeg's names for them.
_SERVER_CODECS = {"h264": "h264", "hevc": "h265"}
_USUAL_RATE = 25
_SCHEME = re.compile(r"[A-Za-z][\w+.-]*://")
# An unencoded /, ? or # in a password ends the host early, so that the password seems a port.
_WRONG_PORT = re.compile(r"\w+://[^/?#]*:(?!\d+([/?#]|$))[^/?#:@\]]*([/?#]|$)")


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


def _time_of(stamp: int | None, stream: Any) -> float | None:
    start = (stream.container.start_time or 0) / 1e6
    return None if stamp is None else float(stamp * stream.time_base) - start


def _is_mirrored(frame: Any) -> bool:
    """Then its rows are to be reversed before it is turned."""
    if (given := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False
    a, b, _, c, d = np.frombuffer(given, np.int32)[:5].tolist()
    return bool(a * d < b * c)


def _stated_size(path: str) -> int:
    """The least size that the header of a Matroska, WebM or AVI file gives it, or else 0."""
    with open(path, "rb") as file:
        start = file.read(128).ljust(128, b"\0")
    if start.startswith(b"RIFF"):
        rest = int.from_bytes(start[4:8], "little")
        return 0 if rest == 2**32 - 1 else 8 + rest
    at = start.find(b"\x18\x53\x80\x67", 0, 120) + 4
    if not start.startswith(b"\x1a\x45\xdf\xa3") or at < 4 or start[at] == 0:
        return 0
    # The number's leading zeros tell its length, and all ones mean that it is unknown.
    length = 9 - start[at].bit_length()
    unknown = 2 ** (7 * length) - 1
    rest = int.from_bytes(start[at : at + length], "big") & unknown
    return 0 if rest == unknown else at + length + rest


def _tls_options(
    location: str, authority: str | os.PathLike[str] | None, insecure: bool
) -> dict[str, str]:
    if not location.startswith("rtsps://"):
        if authority or insecure:
            raise ValueError("camera_ca and camera_insecure are for an rtsps:// URL")
        return {}
    if not authority:
        return {"tls_verify": "0" if insecure else "1"}  # Before FFmpeg 9, the default is 0.
    if insecure:
        raise ValueError("camera_ca excludes camera_insecure")
    return {"tls_verify": "1", "ca_file": os.path.realpath(authority, strict=True)}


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
        stored = self.frame.to_ndarray(format="rgb24")
        rows = stored[::-1] if _is_mirrored(self.frame) else stored
        return np.rot90(rows, round(self.frame.rotation / 90))


class Source:
    """A file's path or a camera's URL. Only `name` may be shown."""

    def __init__(
        self,
        location: str | os.PathLike[str],
        camera_ca: str | os.PathLike[str] | None = None,
        camera_insecure: bool = False,
    ) -> None:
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
        if self.live and _WRONG_PORT.match(self._location):
            raise ValueError(
                f"{self.name}: the port is not a number, or a /, ? or # in the password is not "
                "percent-encoded; # is %23"
            )
        if not self.live and not stat.S_ISREG(os.stat(location).st_mode):
            raise ValueError(f"{self.name}: a video must be a regular file")
        self._tls_options = _tls_options(self._location, camera_ca, camera_insecure)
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
        options = _CAMERA_OPTIONS | self._tls_options
        try:
            return self._av.open(
                self._location, container_options=options, timeout=CAMERA_TIMEOUT_SECONDS
            )
        except self._av.FFmpegError as error:
            # FFmpeg has no other code for a handshake that failed.
            if error.errno != errno.EIO or options.get("tls_verify") != "1":
                raise
        raise self._error(_UNTRUSTED)

    def _units(self, container: Any) -> Iterator[Unit]:
        stream = container.streams.best("video") or next(iter(container.streams.video), None)
        if stream is None or stream.codec_context is None:
            raise self._error("it has no video that FFmpeg can read")
        self.period = 1 / float(stream.guessed_rate or _USUAL_RATE)
        self.codec = _SERVER_CODECS.get(stream.codec_context.codec.canonical_name)
        first = self._first_frame(stream.index) if self.codec and not self.live else None
        if first is not None:
            self.rotation = -round(first.rotation / 90) % 4 * 90
            if _is_mirrored(first):  # The server turns pictures, but does not mirror them.
                self.codec = None
        container.flags &= ~self._av.container.Flags.gen_pts.value  # It guesses B-frames wrongly.
        if self.codec is None:
            for packet in container.demux(stream):
                for frame in self._decode(packet):
                    yield Unit(_time_of(frame.pts, stream), frame=frame, corrupt=frame.is_corrupt)
        else:
            yield from self._access_units(container, stream)
        if not self.live and self._is_cut_short(container, stream):
            raise self._error("the file is cut short, and may lack its last frames")

    def _is_cut_short(self, container: Any, stream: Any) -> bool:
        """FFmpeg ends such a file as it does a whole one."""
        index = stream.index_entries
        indexed = index[-1].pos + index[-1].size if len(index) else 0
        return bool(max(indexed, _stated_size(self._location)) > container.size)

    def _access_units(self, container: Any, stream: Any) -> Iterator[Unit]:
        name = stream.codec_context.codec.canonical_name
        # An AVI tells only when to decode. Without B-frames, that is also when to show.
        in_order = not self.live and not stream.codec_context.has_b_frames
        sets = stream.codec_context.extradata or b""
        # From MP4's form, the filter itself puts them before each key frame.
        self.parameter_sets = sets if sets.startswith((b"\0\0\1", b"\0\0\0\1")) else b""
        annex_b = self._av.BitStreamFilterContext(f"{name}_mp4toannexb", stream)
        for packet in container.demux(stream):
            if packet.size == 0:
                continue
            stamp = packet.dts if packet.pts is None and in_order else packet.pts
            time, key, corrupt = _time_of(stamp, stream), packet.is_keyframe, packet.is_corrupt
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

    def _first_frame(self, index: int) -> Any:
        """PyAV tells the rotation only of a decoded frame."""
        with self._open() as container:
            for packet in container.demux(container.streams[index]):
                for frame in self._decode(packet):
                    return frame
        return None
