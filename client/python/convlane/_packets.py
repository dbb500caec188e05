"""Sends a source's pictures on one stream, with a bound on how many are unanswered."""

import math
import queue
import threading
from collections.abc import Container, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np

from . import _wire
from ._calls import Infer
from ._video import Source, Unit

# Packets are small, and a decoder holds some of them back. Frames are large.
_MOST_PACKETS = 128
_MOST_FRAMES = 4


@dataclass(frozen=True)
class Sent:
    """What is kept of a unit until its reply."""

    index: int  # Among the source's units.
    time: float | None
    read_at: float  # On the monotonic clock.
    key: bool
    hidden: bool  # It is sent only so that others can be decoded.
    left_out: int  # How many units just before it were not sent.
    size: tuple[int, int] | None  # The width and height of a frame that was decoded here.


class Sender:
    """Its thread reads the source from the unit `start`, and hides those that are `answered`.

    A file waits for the server. A camera cannot, so it loses what comes before the next key frame.
    """

    def __init__(
        self,
        source: Source,
        model: str,
        version: str,
        parameters: Mapping[str, Any],
        start: int,
        answered: Container[int],
    ) -> None:
        self._source, self._model, self._version = source, model, version
        self._parameters = parameters
        self._start, self._answered = start, answered
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._room = threading.Condition()
        self._unanswered: dict[str, Sent] = {}
        self._stopped = False
        self.failure: Exception | None = None  # Why the requests ended, unless a file did.
        threading.Thread(target=self._run, name="convlane source", daemon=True).start()

    def requests(self) -> Iterator[bytes]:
        return iter(self._requests.get, None)

    def take(self, request_id: str) -> Sent | None:
        with self._room:
            self._room.notify()
            return self._unanswered.pop(request_id, None)

    def stop(self) -> None:
        with self._room:
            self._stopped = True
            self._room.notify()
        self._requests.put(None)

    def _run(self) -> None:
        try:
            with closing(self._source.read()) as units:
                self._send(units)
        except Exception as failure:
            self.failure = failure
        self._requests.put(None)

    def _send(self, units: Iterator[Unit]) -> None:
        source = self._source
        max_fps = self._parameters.get("max_fps")
        started, needs_key, left_out = False, source.live, 0
        time, turn = -source.period, None
        for index, unit in enumerate(units):
            if self._stopped:
                return
            time = time + source.period if unit.time is None else unit.time
            if index < self._start:
                continue
            wanted = not unit.corrupt and (unit.key or not needs_key)
            if wanted and source.codec is None and max_fps:
                its_turn = math.floor((time + source.period / 2) * max_fps)
                wanted, turn = its_turn != turn, its_turn
            if wanted:
                needs_key = not self._find_room()
            if not wanted or needs_key:
                left_out += started or not source.live
                continue
            size = None
            if source.codec is None:
                pixels = unit.pixels()
                size = pixels.shape[1::-1]
                request = self._encode(index, {"frame": pixels}, time, max_fps=None)
            else:
                request = self._encode_packet(index, unit, time, not started, left_out > 0)
            hidden = unit.hidden or index in self._answered
            with self._room:
                sent = Sent(index, unit.time, monotonic(), unit.key, hidden, left_out, size)
                self._unanswered[str(index)] = sent
            self._requests.put(request)
            started, left_out = True, 0

    def _find_room(self) -> bool:
        most = _MOST_PACKETS if self._source.codec else _MOST_FRAMES
        with self._room:
            return self._room.wait_for(
                lambda: self._stopped or len(self._unanswered) < most,
                timeout=0 if self._source.live else None,
            )

    def _encode_packet(self, index: int, unit: Unit, time: float, first: bool, lost: bool) -> bytes:
        source = self._source
        data = source.parameter_sets + unit.packet if first else unit.packet
        return self._encode(
            index,
            {"packet": np.frombuffer(data, np.uint8)},
            time,
            codec=source.codec if first else None,
            rotation=source.rotation or None,
            lost=lost or None,
            newest_wins=source.live or None,
        )

    def _encode(
        self, index: int, inputs: Mapping[str, np.ndarray], time: float, **own: Any
    ) -> bytes:
        parameters = {**self._parameters, "time_us": round(time * 1e6), **own}
        call = Infer(self._model, self._version, parameters)
        named = _wire.MESSAGES["inference.ModelInferRequest"](id=str(index))
        return bytes(named.SerializeToString() + call.encode(inputs))
