"""Protobuf messages whose large fields bypass the protobuf library, which would copy them twice."""

from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory

# In a pool of their own: tritonclient and KServe put the same names into the default one.
_schemas = (resources.files(__package__) / "schemas.binpb").read_bytes()
MESSAGES = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(_schemas).file)

Message = Any

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5

DTYPES = {
    "BOOL": np.dtype(np.bool_),
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}


def datatype_of(array: np.ndarray) -> str:
    for datatype, dtype in DTYPES.items():
        if dtype == array.dtype.newbyteorder("<"):
            return datatype
    raise TypeError(f"the array's type is {array.dtype}; it must hold real numbers")


def bytes_of(array: np.ndarray) -> memoryview:
    """Copies only an array that is not already row-major and little-endian."""
    return np.ascontiguousarray(array, DTYPES[datatype_of(array)]).reshape(-1).view(np.uint8).data


def array_of(data: memoryview, datatype: str, shape: Sequence[int]) -> np.ndarray:
    if datatype != "BYTES":
        # The copy is aligned and writable; the reply's bytes are neither.
        return np.frombuffer(data, DTYPES[datatype]).reshape(shape).copy()
    strings = []
    while data:
        end = 4 + int.from_bytes(data[:4], "little")
        strings.append(bytes(data[4:end]))
        data = data[end:]
    return np.array(strings, object).reshape(shape)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's number, all its bytes, and its value's."""
    end = 0
    while (start := end) < len(data):
        tag, value = _read_varint(data, start)
        if tag & 7 == _VARINT:
            end = _read_varint(data, value)[1]
        elif tag & 7 == _BYTES:
            size, value = _read_varint(data, value)
            end = value + size
        else:
            end = value + {_FIXED64: 8, _FIXED32: 4}[tag & 7]
        yield tag >> 3, data[start:end], data[value:end]


def serialize(message: Message, path: Sequence[str], payloads: Sequence[memoryview]) -> bytes:
    """The message, with `payloads` as the values of the field that `path` leads to."""
    numbers, descriptor = [], message.DESCRIPTOR
    for name in path:
        field = descriptor.fields_by_name[name]
        numbers.append(field.number)
        descriptor = field.message_type
    parts = [message.SerializeToString()]
    for payload in payloads:
        prefix = b""
        for number in reversed(numbers):
            prefix = _varint(number << 3 | _BYTES) + _varint(len(prefix) + len(payload)) + prefix
        parts += [prefix, payload]
    return b"".join(parts)


def parse(data: bytes | memoryview, message: Message, path: Sequence[str]) -> list[memoryview]:
    """Fills the message but for the field that `path` leads to, and returns that one's values."""
    wanted = message.DESCRIPTOR.fields_by_name[path[0]].number
    payloads, rest = [], []
    for number, field, value in _fields(memoryview(data)):
        if number != wanted:
            rest.append(field)
        else:
            payloads += parse(value, getattr(message, path[0]), path[1:]) if path[1:] else [value]
    message.MergeFromString(b"".join(rest))
    return payloads
