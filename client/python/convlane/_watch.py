"""Runs a model on a video file or a camera, and goes on when the camera or the server returns."""

import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import grpc

from . import _wire
from ._calls import Predict
from ._packets import Sender, Sent
from ._results import Error, Prediction
from ._video import Source, is_url

_log = logging.getLogger("convlane")

_MOST_UNREAD = 32
_FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 0.25, 5.0
# Asking again would get the same answer.
_FINAL = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.UNIMPLEMENTED,
}


@dataclass(frozen=True)
class VideoReply:
    """The answer to one frame of a video."""

    frame: int  # From 0, in display order. Frames that were not answered count too.
    time: float  # In seconds, from a file's start or from a camera's first frame.
    result: Prediction
    width: int  # Of the upright frame.
    height: int
    damaged: int = 0  # How many frames since the last reply were damaged.
    gap: float = 0  # The seconds since the last reply's frame, if video was lost between them.


class _Timeline:
    """Gives frames their numbers, times and track ids, which go on from stream to stream."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._frame = -1
        self._time: float | None = None
        self._whole_time = float("-inf")  # Of the last picture that was not damaged.
        self._read_at = 0.0
        self._offset: float | None = 0  # From the source's time to ours.
        self._last_reply_time: float | None = None
        self._damaged = 0
        self._broken = False
        self._ids_used = self._first_id = 0

    def start_stream(self) -> None:
        self._first_id = self._ids_used
        if self._source.live:
            self._offset, self._broken = None, True

    def count(self, sent: Sent, damaged: bool) -> None:
        """For each picture, in display order."""
        self._frame += 1 + sent.left_out
        self._damaged += damaged
        self._broken |= sent.left_out > 0 and self._source.codec is not None
        step = self._source.period * (1 + sent.left_out)
        if self._offset is None:
            step = max(step, sent.read_at - self._read_at)
        expected = 0.0 if self._time is None else self._time + step
        if self._offset is None:
            self._offset = (expected - sent.time) if sent.time is not None else None
        stated = None if sent.time is None or self._offset is None else sent.time + self._offset
        self._time = stated if stated is not None and stated > self._whole_time else expected
        if not damaged:  # A damaged picture may come ahead of its turn.
            self._whole_time = self._time
        self._read_at = sent.read_at

    def reply(self, result: Prediction, width: int, height: int) -> VideoReply:
        """For the picture that was counted last."""
        ids = getattr(result, "track_ids", None)
        if ids is not None:
            ids += self._first_id
            self._ids_used = int(ids.max(initial=self._ids_used))
        now, before = round(self._time or 0.0, 6), self._last_reply_time
        gap = round(now - before, 6) if self._broken and before is not None else 0.0
        reply = VideoReply(self._frame, now, result, width, height, self._damaged, gap)
        self._last_reply_time, self._damaged, self._broken = now, 0, False
        return reply


class Watch:
    """Its thread keeps a stream open, and collects replies. Any thread may call it."""

    def __init__(
        self,
        connect: Callable[[], grpc.Channel],
        metadata: Sequence[tuple[str, str]],
        timeout: float | None,
        source: Source,
        model: str,
        version: str,
        parameters: Mapping[str, Any],
    ) -> None:
        if is_url(model):  # The server would log it.
            raise ValueError("the model's name comes first, and then the camera's URL")
        if (max_fps := parameters.get("max_fps")) is not None and not 0 < max_fps < float("inf"):
            raise ValueError(f"max_fps is {max_fps}; it must be above 0")
        self._connect, self._metadata, self._timeout = connect, metadata, timeout
        self._source, self._model, self._version = source, model, str(version)
        self._parameters = parameters
        self._call = Predict(model, version, parameters)
        self._timeline = _Timeline(source)
        self._pictures = 0
        # Where a file goes on from: its last key frame that was answered, and the answers since.
        self._restart = 0
        self._answered: set[int] = set()

        self._changed = threading.Condition()
        self._unread: deque[VideoReply] = deque()
        self._channel: grpc.Channel | None = None
        self._closed = self._ended = False
        self._failure: Exception | None = None

    def start(self) -> None:
        threading.Thread(target=self._run, name="convlane watch", daemon=True).start()

    def next(self) -> VideoReply | None:
        """Waits for the next reply. Gives None after the last, or once it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._unread or self._ended or self._closed)
            self._changed.notify_all()
            if self._closed:
                return None
            if self._unread:
                return self._unread.popleft()
            if self._failure:
                raise self._failure
            return None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            channel = self._channel
        if channel:
            channel.close()

    def _run(self) -> None:
        try:
            self._keep_streaming()
        except Exception as failure:
            self._failure = failure
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _keep_streaming(self) -> None:
        delay, since, reported = 0.0, 0.0, None
        while not self._closed:
            pictures = self._pictures
            try:
                return self._stream()
            except Error as error:
                if self._pictures > pictures:
                    delay, since, reported = _FIRST_DELAY_SECONDS, time.monotonic(), None
                patient = self._timeout is None or time.monotonic() - since < self._timeout
                # What has never worked is more likely a mistake than an outage.
                if not self._pictures or error.code in _FINAL or not (self._source.live or patient):
                    raise
                # gRPC words one outage in many ways, as it tries each address in turn.
                cause = error.message if error.message.startswith(self._source.name) else error.code
                if cause != reported and not self._closed:
                    _log.warning("%s; trying again", error.message)
                reported = cause
            with self._changed:
                self._changed.wait_for(lambda: self._closed, delay * random.uniform(0.5, 1))
            delay = min(2 * delay, _LONGEST_DELAY_SECONDS)

    def _stream(self) -> None:
        # A channel of its own: one that has failed waits up to two minutes before it tries again.
        with self._connect() as channel:
            with self._changed:
                if self._closed:
                    return
                self._channel = channel
            try:
                self._ask_for_model(channel)  # Before the camera is troubled.
                self._exchange(channel)
            except grpc.RpcError as error:
                raise Error(error.code(), f"the server: {error.details()}") from None

    def _ask_for_model(self, channel: grpc.Channel) -> None:
        request = _wire.MESSAGES["inference.ModelMetadataRequest"](
            name=self._model, version=self._version
        )
        ask = channel.unary_unary("/inference.GRPCInferenceService/ModelMetadata")
        ask(request.SerializeToString(), timeout=self._timeout, metadata=self._metadata)

    def _exchange(self, channel: grpc.Channel) -> None:
        self._timeline.start_stream()
        sender = Sender(
            self._source,
            self._model,
            self._version,
            self._parameters,
            self._restart,
            frozenset(self._answered),
        )
        try:
            method = channel.stream_stream(self._call.stream_method)
            for data in method(sender.requests(), metadata=self._metadata):
                self._read(data, sender)
        finally:
            sender.stop()
        if sender.failure:
            raise sender.failure

    def _read(self, data: bytes, sender: Sender) -> None:
        message = _wire.MESSAGES["inference.ModelStreamInferResponse"]()
        _wire.parse(data, message, ["infer_response", "raw_output_contents"])
        told = message.infer_response.parameters
        sent = sender.take(message.infer_response.id)
        skipped, damaged = told["skipped"].string_param, told["damaged"].bool_param
        streamed = None if skipped or damaged else self._call.decode_streamed(data, 0)
        if streamed and streamed.error:
            raise streamed.error
        if sent is None or sent.hidden or skipped == "no_picture":
            return
        self._pictures += 1
        self._timeline.count(sent, damaged)
        self._remember(sent)
        if streamed and streamed.result is not None:
            size = sent.size or (told["width"].int64_param, told["height"].int64_param)
            self._deliver(self._timeline.reply(streamed.result, *size))

    def _remember(self, sent: Sent) -> None:
        if self._source.live:
            return
        self._answered.add(sent.index)
        if sent.key:
            self._restart = sent.index
            self._answered = {index for index in self._answered if index >= sent.index}

    def _deliver(self, reply: VideoReply) -> None:
        if reply.gap:
            _log.warning("%s: going on after a gap of %.1f s", self._source.name, reply.gap)
        unread = self._unread
        with self._changed:
            if not self._source.live:
                self._changed.wait_for(lambda: len(unread) < _MOST_UNREAD or self._closed)
            elif len(unread) == _MOST_UNREAD:
                # A slow reader loses the oldest answer, but not what it had to report.
                old = unread.popleft()
                damaged, gap = old.damaged + unread[0].damaged, old.gap + unread[0].gap
                unread[0] = replace(unread[0], damaged=damaged, gap=gap)
            unread.append(reply)
            self._changed.notify_all()
