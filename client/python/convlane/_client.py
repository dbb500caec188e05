"""The blocking client and the asyncio client."""

import asyncio
import os
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, TypeVar

import grpc
import numpy as np
from numpy.typing import ArrayLike

from ._calls import Call, Frame, Infer, ListModels, Predict, Run, StreamCall
from ._operations import Operation
from ._results import Error, Model, Prediction, StreamReply
from ._shared_memory import Loan, RegionLoan, Regions
from ._video import Source
from ._watch import VideoReply, Watch

T = TypeVar("T")

# Of a list. Each frame is a call of its own, so that sizes may differ; the server joins them.
_FRAMES_IN_FLIGHT = 16


@dataclass(frozen=True)
class Tls:
    """PEM files. Without an authority, gRPC's usual ones are trusted."""

    authority: str | Path | None = None
    key: str | Path | None = None  # The client's own, for mutual TLS.
    certificate: str | Path | None = None


def _is_local(address: str) -> bool:
    host = address.rsplit(":", 1)[0]
    return address.startswith("unix:") or host in ("localhost", "127.0.0.1", "[::1]")


class _Connection:
    _grpc: Any  # grpc or grpc.aio

    def __init__(
        self,
        address: str | None = None,
        *,
        timeout: float | None = 60,
        tls: Tls | None = None,
        token_file: str | Path | None = None,
        shared_memory: bool = False,
    ) -> None:
        """The address is HOST:PORT or unix:PATH; by default $CONVLANE_SERVER, or localhost:8001.

        `timeout` is in seconds, for each call but streams. Without TLS, a bearer token is sent only
        within this machine. With `shared_memory`, models' inputs reach a server on this machine
        that way; see docs/shared-memory.md.
        """
        address = address or os.environ.get("CONVLANE_SERVER", "localhost:8001")
        self._timeout = timeout
        self._metadata = []
        if token_file:
            if not tls and not _is_local(address):
                raise ValueError(f"the token would go to {address} unencrypted; use TLS")
            token = Path(token_file).read_text("utf-8-sig").strip()
            if not (token.isascii() and token.isprintable()):
                raise ValueError(f"{token_file} must hold one line of printable ASCII")
            self._metadata.append(("authorization", f"Bearer {token}"))
        # A name with several addresses is several replicas, and each should get its share of calls.
        options = [("grpc.max_receive_message_length", -1), ("grpc.lb_policy_name", "round_robin")]
        # Otherwise a stream waits for ever on a server that has died without a word.
        options += [("grpc.keepalive_time_ms", 30_000), ("grpc.http2.max_pings_without_data", 0)]
        if _is_local(address):
            # gRPC would send even these through the environment's proxy, which would see the token.
            options += [("grpc.enable_http_proxy", 0)]
            options += [("grpc.address_http_proxy_enabled_addresses", "")]
        self._address, self._options, self._credentials = address, options, None
        if tls:
            pems = [Path(path).read_bytes() if path else None for path in astuple(tls)]
            self._credentials = grpc.ssl_channel_credentials(*pems)
        self._channel = self._connect(self._grpc)
        self._watches: weakref.WeakSet[Watch] = weakref.WeakSet()
        self._regions = None
        if shared_memory:
            self._regions = Regions(self._connect(grpc), timeout=timeout, metadata=self._metadata)

    def _connect(self, api: Any, *more_options: tuple[str, int]) -> Any:
        options = [*self._options, *more_options]
        if self._credentials:
            return api.secure_channel(self._address, self._credentials, options)
        return api.insecure_channel(self._address, options)

    def _make_watch(
        self, model: str, source: Source, version: str, parameters: Mapping[str, Any]
    ) -> Watch:
        def connect() -> grpc.Channel:
            return self._connect(grpc, ("grpc.use_local_subchannel_pool", 1))

        watch = Watch(connect, self._metadata, self._timeout, source, model, version, parameters)
        self._watches.add(watch)
        return watch

    def _close_watches(self) -> None:
        for watch in list(self._watches):
            watch.close()

    def _loan(self, call: Call[T] | StreamCall[T]) -> Loan:
        if self._regions and isinstance(call, Infer | Predict):
            return RegionLoan(call, self._regions)
        return Loan(call)

    def _start_call(self, call: Call[T], request: bytes) -> Any:
        method = self._channel.unary_unary(call.method)
        return method(request, timeout=self._timeout, metadata=self._metadata)

    def _start_stream(self, call: StreamCall[T], requests: Any) -> Any:
        return self._channel.stream_stream(call.stream_method)(requests, metadata=self._metadata)


@contextmanager
def _as_errors() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise Error(error.code(), error.details()) from None


@contextmanager
def _naming_frame(index: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(error.code, f"frame {index}: {error.message}") from None


class Client(_Connection):
    """One connection, which threads may share."""

    _grpc = grpc

    def close(self) -> None:
        self._close_watches()
        if self._regions:
            self._regions.close()
        self._channel.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def models(self) -> list[Model]:
        return self._call(ListModels(), None)

    def predict(self, model: str, frame: Frame, version: str = "", **parameters: Any) -> Prediction:
        """Runs a model on an array of pixels, a Pillow image, or a picture file's bytes.

        A list of frames gives a list of answers, and so does regions=[(x1, y1, x2, y2), ...].

        Parameters: format ("bgr" for OpenCV's arrays), score_threshold, iou_threshold, classes,
        top_k, regions, tile, overlap, frame_size, backend, and the others of docs/models.md.
        """
        call = Predict(model, version, parameters)

        def one(index: int) -> Prediction:
            with _naming_frame(index):
                return self._predict(call, frame[index])

        if not isinstance(frame, list | tuple):
            return self._predict(call, frame)
        with ThreadPoolExecutor(_FRAMES_IN_FLIGHT) as callers:
            return list(callers.map(one, range(len(frame))))

    def infer(
        self, model: str, inputs: Mapping[str, ArrayLike], version: str = "", **parameters: Any
    ) -> dict[str, np.ndarray]:
        """Runs a model on named tensors, and returns all its outputs."""
        return self._call(Infer(model, version, parameters), inputs)

    def run(self, frame: Frame, *operations: Operation, **options: Any) -> np.ndarray:
        """Applies the operations in order to an array or a Pillow image.

        Options: backend, layout ("channels_first"), result_type (a NumPy type), precision.
        """
        return self._call(Run(operations, **options), frame)

    def predict_stream(
        self, model: str, frames: Iterable[Frame], version: str = "", **parameters: Any
    ) -> Iterator[StreamReply[Prediction]]:
        """`predict` for each frame, in order. With newest_wins=True, stale frames are dropped.

        With track=True, a detector's objects have `track_ids`. Another thread draws from `frames`.
        """
        return self._stream(Predict(model, version, parameters), frames)

    def run_stream(
        self, frames: Iterable[Frame], *operations: Operation, **options: Any
    ) -> Iterator[StreamReply[np.ndarray]]:
        """`run` for each frame, as in `predict_stream`. Weights are sent once."""
        return self._stream(Run(operations, **options), frames)

    def watch(
        self,
        model: str,
        video: str | Path,
        version: str = "",
        *,
        camera_ca: str | Path | None = None,
        camera_insecure: bool = False,
        **parameters: Any,
    ) -> Iterator[VideoReply]:
        """`predict` for each frame of a video file or an rtsp:// camera. It needs convlane[video].

        Parameters: track, max_fps, and those of `predict`. docs/cameras.md tells what happens when
        the camera or the server goes away, and how an rtsps:// camera's certificate is checked.
        """
        source = Source(video, camera_ca, camera_insecure)
        with closing(self._make_watch(model, source, version, parameters)) as watch:
            watch.start()
            yield from iter(watch.next, None)

    def _predict(self, call: Predict, frame: Frame) -> Prediction:
        return [] if call.region_count == 0 else self._call(call, frame)

    def _call(self, call: Call[T], value: Any, is_again: bool = False) -> T:
        loan = self._loan(call)
        try:
            with loan, _as_errors():
                return call.decode(self._start_call(call, loan.encode(value)))
        except Error:
            if is_again or not loan.lost_its_region:
                raise
        return self._call(call, value, is_again=True)

    def _stream(self, call: StreamCall[T], frames: Iterable[Frame]) -> Iterator[StreamReply[T]]:
        failures: list[Exception] = []
        loan = self._loan(call)

        def requests() -> Iterator[bytes]:
            try:
                yield from map(loan.encode, frames)
            except Exception as failure:  # grpcio would log it, and cancel the earlier frames.
                failures.append(failure)

        replies = self._start_stream(call, requests())
        try:
            with loan, _as_errors():
                for index, data in enumerate(replies):
                    reply = call.decode_streamed(data, index)
                    loan.settle(reply.error)
                    yield reply
        finally:
            replies.cancel()
        if failures:
            raise failures[0]


class AsyncClient(_Connection):
    """`Client` for asyncio. Make it in the event loop that uses it."""

    _grpc = grpc.aio

    async def close(self) -> None:
        self._close_watches()
        if self._regions:
            await asyncio.to_thread(self._regions.close)
        await self._channel.close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def models(self) -> list[Model]:
        return await self._call(ListModels(), None)

    async def predict(
        self, model: str, frame: Frame, version: str = "", **parameters: Any
    ) -> Prediction:
        call = Predict(model, version, parameters)
        room = asyncio.Semaphore(_FRAMES_IN_FLIGHT)

        async def one(index: int) -> Prediction:
            async with room:
                with _naming_frame(index):
                    return await self._predict(call, frame[index])

        if not isinstance(frame, list | tuple):
            return await self._predict(call, frame)
        tasks = [asyncio.create_task(one(index)) for index in range(len(frame))]
        try:
            return list(await asyncio.gather(*tasks))
        finally:
            for task in tasks:
                task.cancel()

    async def infer(
        self, model: str, inputs: Mapping[str, ArrayLike], version: str = "", **parameters: Any
    ) -> dict[str, np.ndarray]:
        return await self._call(Infer(model, version, parameters), inputs)

    async def run(self, frame: Frame, *operations: Operation, **options: Any) -> np.ndarray:
        return await self._call(Run(operations, **options), frame)

    def predict_stream(
        self, model: str, frames: AsyncIterable[Frame], version: str = "", **parameters: Any
    ) -> AsyncIterator[StreamReply[Prediction]]:
        return self._stream(Predict(model, version, parameters), frames)

    def run_stream(
        self, frames: AsyncIterable[Frame], *operations: Operation, **options: Any
    ) -> AsyncIterator[StreamReply[np.ndarray]]:
        return self._stream(Run(operations, **options), frames)

    async def watch(
        self,
        model: str,
        video: str | Path,
        version: str = "",
        *,
        camera_ca: str | Path | None = None,
        camera_insecure: bool = False,
        **parameters: Any,
    ) -> AsyncIterator[VideoReply]:
        source = Source(video, camera_ca, camera_insecure)
        watch = self._make_watch(model, source, version, parameters)
        # A few cameras would take all the threads of the loop's own executor.
        with ThreadPoolExecutor(1) as waiter, closing(watch):
            watch.start()
            while reply := await asyncio.wrap_future(waiter.submit(watch.next)):
                yield reply

    async def _predict(self, call: Predict, frame: Frame) -> Prediction:
        return [] if call.region_count == 0 else await self._call(call, frame)

    async def _call(self, call: Call[T], value: Any, is_again: bool = False) -> T:
        loan = self._loan(call)
        try:
            with loan, _as_errors():
                return call.decode(await self._start_call(call, await loan.encode_async(value)))
        except Error:
            if is_again or not loan.lost_its_region:
                raise
        return await self._call(call, value, is_again=True)

    async def _stream(
        self, call: StreamCall[T], frames: AsyncIterable[Frame]
    ) -> AsyncIterator[StreamReply[T]]:
        failures: list[Exception] = []
        loan = self._loan(call)

        async def requests() -> AsyncIterator[bytes]:
            try:
                async for frame in frames:
                    yield await loan.encode_async(frame)
            except Exception as failure:
                failures.append(failure)

        replies = self._start_stream(call, requests())
        try:
            with loan, _as_errors():
                index = 0
                async for data in replies:
                    reply = call.decode_streamed(data, index)
                    loan.settle(reply.error)
                    yield reply
                    index += 1
        finally:
            replies.cancel()
        if failures:
            raise failures[0]
