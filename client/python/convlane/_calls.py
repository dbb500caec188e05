"""Each kind of call as bytes out and bytes in, for the blocking and the asyncio client alike."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import grpc
import numpy as np
from numpy.typing import ArrayLike

from . import _wire
from ._answers import read_each
from ._operations import Operation, operand
from ._results import Error, Model, Prediction, StreamReply

# An array of pixels, a Pillow image, or the bytes of a picture file.
Frame = Any

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_CODES = {code.value[0]: code for code in grpc.StatusCode}
INFERENCE = "/inference.GRPCInferenceService/"


class Call(Protocol[T_co]):
    method: str

    def encode(self, value: Any) -> bytes: ...
    def decode(self, data: bytes) -> T_co: ...


class StreamCall(Protocol[T]):
    stream_method: str

    def encode(self, value: Any) -> bytes: ...
    def decode_streamed(self, data: bytes, index: int) -> StreamReply[T]: ...


def _pixels(frame: Frame) -> np.ndarray:
    if not hasattr(frame, "getbands"):
        return np.asarray(frame)
    from PIL import ImageOps

    # Upright, as the server decodes the same file.
    image = ImageOps.exif_transpose(frame) if frame.getexif() else frame
    if image.mode in ("RGB", "L", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(image.convert("L" if image.mode in ("1", "LA") else "RGB"))


def _failure(index: int, code: int, message: str, dropped: bool) -> StreamReply[Any]:
    error = Error(_CODES.get(code or -1, grpc.StatusCode.UNKNOWN), message)
    return StreamReply(index, dropped=True) if dropped else StreamReply(index, error=error)


class ListModels:
    method = INFERENCE + "RepositoryIndex"

    def encode(self, value: None) -> bytes:
        return b""

    def decode(self, data: bytes) -> list[Model]:
        index = _wire.MESSAGES["inference.RepositoryIndexResponse"].FromString(data)
        return [Model(one.name, one.version, one.state, one.reason) for one in index.models]


class Run:
    """Only the first request carries the operations: a stream repeats them by itself."""

    method = "/convlane.v1.Operations/Run"
    stream_method = method + "Stream"

    def __init__(
        self,
        operations: Sequence[Operation],
        *,
        backend: str = "",
        layout: str = "channels_last",
        result_type: Any = None,
        precision: str = "auto",
        newest_wins: bool = False,
    ) -> None:
        wanted = (
            "UNSPECIFIED" if result_type is None else _wire.datatype_of(np.empty(0, result_type))
        )
        self._operations = operations
        self._sent = False
        self._options = {
            "backend": backend,
            "layout": f"LAYOUT_{layout.upper()}",
            "result_type": f"DATA_TYPE_{wanted}",
            "precision": f"PRECISION_{precision.upper()}",
            "newest_wins": newest_wins,
        }

    def encode(self, value: Frame) -> bytes:
        fields, data = operand(_pixels(value), ["FP16", "UINT8", "UINT16"])
        operations = () if self._sent else self._operations
        if operations:
            self._sent = True
        request = _wire.MESSAGES["convlane.v1.RunRequest"](
            input=fields, operations=operations, **self._options
        )
        return _wire.serialize(request, ["input", "data"], [data])

    def decode(self, data: bytes) -> np.ndarray:
        response = _wire.MESSAGES["convlane.v1.RunResponse"]()
        return self._output(response, _wire.parse(data, response, ["output", "data"]))

    def decode_streamed(self, data: bytes, index: int) -> StreamReply[np.ndarray]:
        reply = _wire.MESSAGES["convlane.v1.RunStreamResponse"]()
        payloads = _wire.parse(data, reply, ["response", "output", "data"])
        if reply.code == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]:
            self._sent = False  # A full server may not have kept them.
        if reply.code:
            return _failure(index, reply.code, reply.error_message, reply.dropped)
        return StreamReply(index, self._output(reply.response, payloads))

    @staticmethod
    def _output(response: _wire.Message, payloads: list[memoryview]) -> np.ndarray:
        output = response.output
        dtype = output.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number[output.dtype]
        return _wire.array_of(payloads[-1], dtype.name.removeprefix("DATA_TYPE_"), output.shape)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _regions_text(regions: Any) -> str:
    if isinstance(regions, str):
        return regions
    boxes = np.array(regions, float, ndmin=2)
    if boxes.size and boxes.shape[1:] != (4,):
        raise ValueError(f"regions has the shape {boxes.shape}; each must be (x1, y1, x2, y2)")
    return ";".join(",".join(f"{edge:.9g}" for edge in box) for box in boxes)


def _parameter(name: str, value: Any) -> _wire.Message:
    value = _plain(value)
    if name == "regions":
        value = _regions_text(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        # JSON tells class 60 from the label "60", and lets a label hold a comma.
        value = json.dumps([_plain(each) for each in value], ensure_ascii=False)
    kinds = {bool: "bool_param", int: "int64_param", float: "double_param"}
    kind = kinds.get(type(value), "string_param")
    return _wire.MESSAGES["inference.InferParameter"](**{kind: value})


def with_contents(request: _wire.Message, payloads: Sequence[memoryview]) -> bytes:
    return _wire.serialize(request, ["raw_input_contents"], payloads)


# Serialises a model's request, given its inputs' bytes.
Carrier = Callable[[_wire.Message, Sequence[memoryview]], bytes]


class Infer:
    """On the network's own tensors."""

    method = INFERENCE + "ModelInfer"

    def __init__(self, model: str, version: str, parameters: Mapping[str, Any]) -> None:
        self._fields = {
            "model_name": model,
            "model_version": str(version),
            "parameters": {k: _parameter(k, v) for k, v in parameters.items() if v is not None},
        }

    def encode(self, value: Mapping[str, ArrayLike], carry: Carrier = with_contents) -> bytes:
        arrays = {name: np.asarray(array) for name, array in value.items()}
        inputs = [
            {"name": name, "datatype": _wire.datatype_of(array), "shape": array.shape}
            for name, array in arrays.items()
        ]
        request = _wire.MESSAGES["inference.ModelInferRequest"](inputs=inputs, **self._fields)
        return carry(request, [_wire.bytes_of(array) for array in arrays.values()])

    def decode(self, data: bytes) -> dict[str, np.ndarray]:
        response = _wire.MESSAGES["inference.ModelInferResponse"]()
        return _outputs(response, _wire.parse(data, response, ["raw_output_contents"]))


def _outputs(response: _wire.Message, payloads: list[memoryview]) -> dict[str, np.ndarray]:
    return {
        output.name: _wire.array_of(payload, output.datatype, output.shape)
        for output, payload in zip(response.outputs, payloads, strict=True)
    }


class Predict:
    """On one frame, or on its regions."""

    method = Infer.method
    stream_method = INFERENCE + "ModelStreamInfer"

    def __init__(self, model: str, version: str, parameters: Mapping[str, Any]) -> None:
        self._infer = Infer(model, version, parameters)
        self.region_count: int | None = None
        if (regions := parameters.get("regions")) is not None:
            self.region_count = sum(1 for box in _regions_text(regions).split(";") if box)

    def encode(self, value: Frame, carry: Carrier = with_contents) -> bytes:
        if isinstance(value, bytes | bytearray | memoryview):
            return self._infer.encode({"frame": np.frombuffer(value, np.uint8)}, carry)
        if isinstance(value, str | os.PathLike):
            raise TypeError("a frame is a file's bytes, not its name: pass Path(name).read_bytes()")
        pixels = _pixels(value)
        if pixels.ndim not in (1, 2, 3) or pixels.dtype.kind != "u":
            raise TypeError(
                "a frame is a file's bytes, a Pillow image, or one uint8 or uint16 array of pixels;"
                f" got {type(value).__name__} of {pixels.dtype} {pixels.shape}"
                + "; for several frames, pass a list"
                * (pixels.ndim == 4)
            )
        return self._infer.encode({"frame": pixels}, carry)

    def decode(self, data: bytes) -> Prediction:
        response = _wire.MESSAGES["inference.ModelInferResponse"]()
        return self._prediction(response, _wire.parse(data, response, ["raw_output_contents"]))

    def decode_streamed(self, data: bytes, index: int) -> StreamReply[Prediction]:
        reply = _wire.MESSAGES["inference.ModelStreamInferResponse"]()
        payloads = _wire.parse(data, reply, ["infer_response", "raw_output_contents"])
        if reply.error_message:
            parameters = reply.infer_response.parameters
            code, dropped = parameters["status_code"].int64_param, parameters["dropped"].bool_param
            return _failure(index, code, reply.error_message, dropped)
        return StreamReply(index, self._prediction(reply.infer_response, payloads))

    def _prediction(self, response: _wire.Message, payloads: list[memoryview]) -> Prediction:
        tasks = {name: value.string_param for name, value in response.parameters.items()}
        outputs = _outputs(response, payloads)
        if self.region_count is None:
            return read_each(outputs, tasks, 1)[0]
        return read_each(outputs, tasks, self.region_count)
