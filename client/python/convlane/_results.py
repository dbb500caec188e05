"""What calls return and raise."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import grpc
import numpy as np

T = TypeVar("T")


class Error(Exception):
    """The server's refusal, or a failure to reach it."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


@dataclass(frozen=True)
class Model:
    name: str
    version: str
    state: str  # "READY" or "UNAVAILABLE"
    reason: str


@dataclass(frozen=True, eq=False)
class Detection:
    class_id: int
    label: str
    score: float
    box: tuple[float, ...]  # x1, y1, x2, y2 in the frame's pixels
    keypoints: np.ndarray | None  # [points, 2 or 3]


@dataclass(frozen=True, eq=False)
class Classes:
    """A classifier's best classes, best first."""

    classes: np.ndarray
    labels: list[str]
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Detections:
    """A detector's objects, best first: as arrays, or one `Detection` at a time by iterating."""

    classes: np.ndarray
    labels: list[str]
    scores: np.ndarray
    boxes: np.ndarray
    keypoints: np.ndarray | None
    truncated: bool  # The model's limits cut the list.

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Detection]:
        for i, label in enumerate(self.labels):
            box = tuple(self.boxes[i].tolist())
            keypoints = None if self.keypoints is None else self.keypoints[i]
            yield Detection(int(self.classes[i]), label, float(self.scores[i]), box, keypoints)


@dataclass(frozen=True, eq=False)
class ClassMap:
    """A segmenter's class for each pixel, at the network's resolution."""

    classes: np.ndarray  # uint8 [height, width], or int32 for more than 256 classes
    region: tuple[float, ...] = ()  # x1, y1, x2, y2: the part of the frame that the map covers
    labels: list[str] = field(default_factory=list)  # By class; empty if the model has none


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: np.ndarray  # uint8 [height, width, channels]


Prediction = Detections | Classes | ClassMap | Picture


@dataclass(frozen=True)
class StreamReply(Generic[T]):
    """The answer to one frame of a stream. A frame that fails leaves the stream open."""

    index: int  # Of the frame, from 0.
    result: T | None = None
    error: Error | None = None
    dropped: bool = False  # A newer frame took its place; it has neither result nor error.


Outputs = Mapping[str, np.ndarray]


def _labels(outputs: Outputs) -> list[str]:
    return [label.decode(errors="replace") for label in outputs.get("labels", ())]


def _detections(outputs: Outputs) -> Detections:
    ranking = (outputs["classes"], _labels(outputs), outputs["scores"])
    truncated = bool(outputs["truncated"].any())
    return Detections(*ranking, outputs["boxes"], outputs.get("keypoints"), truncated)


def _classes(outputs: Outputs) -> Classes:
    return Classes(outputs["classes"], _labels(outputs), outputs["scores"])


def _class_map(outputs: Outputs) -> ClassMap:
    return ClassMap(outputs["class_map"], tuple(outputs["region"].tolist()), _labels(outputs))


# Each kind of answer, by an output that none of those after it has.
_KINDS: dict[str, Callable[[Outputs], Prediction]] = {
    "boxes": _detections,
    "classes": _classes,
    "class_map": _class_map,
    "image": lambda outputs: Picture(outputs["image"]),
}


def prediction_of(outputs: Outputs) -> Prediction:
    for name, read in _KINDS.items():
        if name in outputs:
            return read(outputs)
    raise Error(grpc.StatusCode.UNIMPLEMENTED, f"no known answer has the outputs {list(outputs)}")
