"""Puts a model's inputs where a server on this machine reads them in place."""

import asyncio
import mmap
import os
import secrets
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import grpc

from . import _wire
from ._calls import INFERENCE, Infer, Predict, with_contents
from ._results import Error

_MOST_REGIONS = 32  # Further requests at once carry their inputs themselves.
_FRAMES_IN_FLIGHT = 8  # Of one stream, whose requests are too small for gRPC to hold it back.
_ALIGNMENT = 64


class _Region:
    def __init__(self, size: int, register: Callable[[str, int], None]) -> None:
        import fcntl  # Windows has none.

        self.name = f"convlane-{secrets.token_hex(8)}"
        path = Path("/dev/shm", self.name)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # The mapping keeps this lock. When it goes, the server lets go of the region.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            try:
                os.posix_fallocate(descriptor, 0, size)
            except OSError as error:
                raise OSError(error.errno, f"/dev/shm has no room for {size} bytes") from None
            self.memory = mmap.mmap(descriptor, size)
            register(self.name, size)
        finally:
            os.close(descriptor)
            path.unlink()


class Regions:
    """A client's regions, which threads may share. The channel is a blocking one."""

    def __init__(self, channel: grpc.Channel, **call_options: Any) -> None:
        self._channel, self._call_options = channel, call_options
        self._free: deque[_Region] = deque()
        self._all: weakref.WeakSet[_Region] = weakref.WeakSet()
        self._growing = threading.Lock()

    def take(self, size: int) -> _Region | None:
        """One that is not given back goes with its last reference."""
        with suppress(IndexError):
            while len((region := self._free.pop()).memory) < size:
                self._ask("Unregister", name=region.name)
            return region
        with self._growing:
            if len(self._all) >= _MOST_REGIONS:
                return None
            # With an eighth to spare, as the next picture file may be a little larger.
            region = _Region(size + size // 8 + 1, self._register)
            self._all.add(region)
            return region

    def give_back(self, region: _Region, is_lost: bool) -> None:
        if is_lost:
            self._free.clear()  # The others went with it.
        else:
            self._free.append(region)

    def close(self) -> None:
        with suppress(IndexError, Error):
            while True:
                self._ask("Unregister", name=self._free.pop().name)
        self._free.clear()
        self._channel.close()

    def _register(self, name: str, size: int) -> None:
        self._ask("Register", name=name, key=f"/{name}", byte_size=size)

    def _ask(self, verb: str, **fields: Any) -> None:
        request = _wire.MESSAGES[f"inference.SystemSharedMemory{verb}Request"](**fields)
        method = self._channel.unary_unary(f"{INFERENCE}SystemSharedMemory{verb}")
        try:
            method(request.SerializeToString(), **self._call_options)
        except grpc.RpcError as error:
            raise Error(error.code(), error.details()) from None


class Loan:
    """Encodes the requests of one call or stream. This kind puts their inputs in the requests."""

    lost_its_region = False  # The server has restarted, or was told to forget its regions.

    def __init__(self, call: Any) -> None:
        self._call = call

    def __enter__(self) -> "Loan":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        pass

    def encode(self, value: Any) -> bytes:
        return self._call.encode(value)

    async def encode_async(self, value: Any) -> bytes:
        return self._call.encode(value)

    def settle(self, error: BaseException | None) -> None:
        """The oldest request has been answered."""


class RegionLoan(Loan):
    """Puts each request's inputs in a region, and holds that until the request is answered."""

    def __init__(self, call: Infer | Predict, regions: Regions) -> None:
        super().__init__(call)
        self._regions = regions
        self._held: deque[_Region | None] = deque()
        # A loan is used either by threads or by a loop.
        self._room = threading.Semaphore(_FRAMES_IN_FLIGHT)
        self._async_room = asyncio.Semaphore(_FRAMES_IN_FLIGHT)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for _ in range(len(self._held)):
            self.settle(error)
        self._held = deque(maxlen=0)  # Another thread may still be encoding.

    def encode(self, value: Any) -> bytes:
        self._room.acquire()
        return self._call.encode(value, self._place)

    async def encode_async(self, value: Any) -> bytes:
        await self._async_room.acquire()
        return await asyncio.to_thread(self._call.encode, value, self._place)

    def settle(self, error: BaseException | None) -> None:
        if region := self._held.popleft():
            self.lost_its_region = isinstance(error, Error) and region.name in error.message
            self._regions.give_back(region, self.lost_its_region)
        self._room.release()
        self._async_room.release()

    def _place(self, request: _wire.Message, payloads: Sequence[memoryview]) -> bytes:
        *offsets, size = accumulate((len(p) + -len(p) % _ALIGNMENT for p in payloads), initial=0)
        region = self._regions.take(size)
        if region is None:
            self._held.append(None)
            return with_contents(request, payloads)
        for tensor, payload, offset in zip(request.inputs, payloads, offsets, strict=True):
            region.memory[offset : offset + len(payload)] = payload
            tensor.parameters["shared_memory_region"].string_param = region.name
            tensor.parameters["shared_memory_offset"].int64_param = offset
            tensor.parameters["shared_memory_byte_size"].int64_param = len(payload)
        self._held.append(region)
        return request.SerializeToString()
