"""What calls return and raise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Generic, TypeVar, overload

import grpc
import numpy as np

from . import _masks
from ._masks import Rle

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


# What picks several items of a result, as in NumPy: a slice, indices, or a boolean for each.
Selection = slice | Sequence[int] | Sequence[bool] | np.ndarray


def _picked(values: Any, indices: np.ndarray) -> Any:
    if isinstance(values, list):
        return [values[i] for i in indices]
    return None if values is None else values[indices]


def _item(values: Any, index: int) -> Any:
    return None if values is None else values[index]


@dataclass(frozen=True)
class Class:
    class_id: int
    label: str
    score: float


@dataclass(frozen=True, eq=False)
class Classes:
    """A classifier's best classes, best first: as arrays, or each as a `Class` by its index."""

    classes: np.ndarray
    labels: list[str]
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Class]:
        return (self[i] for i in range(len(self)))

    @overload
    def __getitem__(self, key: int) -> Class: ...
    @overload
    def __getitem__(self, key: Selection) -> "Classes": ...
    def __getitem__(self, key: Any) -> "Class | Classes":
        at = np.arange(len(self))[key]
        if at.ndim == 0:
            return Class(int(self.classes[at]), self.labels[at], float(self.scores[at]))
        return Classes(self.classes[at], _picked(self.labels, at), self.scores[at])


@dataclass(frozen=True, eq=False)
class Detection:
    class_id: int
    label: str
    score: float
    box: tuple[float, ...]  # x1, y1, x2, y2 in the frame's pixels
    keypoints: np.ndarray | None  # [points, 2 or 3]
    corners: np.ndarray | None = None  # [4, 2] of an oriented box, which `box` encloses
    track_id: int | None = None
    mask_rle: Rle | None = field(default=None, repr=False)
    mask_region: tuple[float, ...] | None = None  # The part of the frame that `mask` covers
    then: "dict[str, Prediction]" = field(default_factory=dict)  # By each model that ran on it

    @cached_property
    def mask(self) -> np.ndarray | None:
        """bool [height, width]"""
        return None if self.mask_rle is None else _masks.decode(self.mask_rle)


@dataclass(frozen=True, eq=False)
class Detections:
    """A detector's objects, best first: as arrays, or each as a `Detection` by its index."""

    classes: np.ndarray
    labels: list[str]
    scores: np.ndarray
    boxes: np.ndarray
    keypoints: np.ndarray | None
    truncated: bool  # The model's limits cut the list.
    corners: np.ndarray | None = None
    track_ids: np.ndarray | None = None
    mask_rles: list[Rle] | None = field(default=None, repr=False)
    mask_regions: np.ndarray | None = None
    # Each second model's answer for each object, or None if it did not run on that one.
    then: "dict[str, list[Prediction | None]]" = field(default_factory=dict)
    cut: list[str] = field(default_factory=list)  # The second models that had too many objects.

    @cached_property
    def masks(self) -> np.ndarray | None:
        """bool [objects, height, width], or an array of arrays if their sizes differ."""
        return None if self.mask_rles is None else _masks.decode_all(self.mask_rles)

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Detection]:
        return map(self._detection, range(len(self)))

    @overload
    def __getitem__(self, key: int) -> Detection: ...
    @overload
    def __getitem__(self, key: Selection) -> "Detections": ...
    def __getitem__(self, key: Any) -> "Detection | Detections":
        at = np.arange(len(self))[key]
        if at.ndim == 0:
            return self._detection(int(at))
        return replace(
            self,
            **{name: _picked(getattr(self, name), at) for name in _OBJECT_FIELDS},
            then={model: _picked(answers, at) for model, answers in self.then.items()},
        )

    def _detection(self, i: int) -> Detection:
        regions = self.mask_regions
        return Detection(
            class_id=int(self.classes[i]),
            label=self.labels[i],
            score=float(self.scores[i]),
            box=tuple(self.boxes[i].tolist()),
            keypoints=_item(self.keypoints, i),
            corners=_item(self.corners, i),
            track_id=None if self.track_ids is None else int(self.track_ids[i]),
            mask_rle=_item(self.mask_rles, i),
            mask_region=None if regions is None else tuple(regions[i].tolist()),
            then={m: one for m, each in self.then.items() if (one := each[i]) is not None},
        )


_OBJECT_FIELDS = {each.name for each in fields(Detections)} - {"truncated", "then", "cut"}


@dataclass(frozen=True, eq=False)
class ClassMap:
    """A segmenter's class for each pixel, at the network's resolution or the frame's."""

    classes: np.ndarray  # uint8 [height, width], or int32 for more than 256 classes
    region: tuple[float, ...] = ()  # x1, y1, x2, y2: the part of the frame that the map covers
    labels: list[str] = field(default_factory=list)  # By class; empty if the model has none


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: np.ndarray  # uint8 [height, width, channels]


@dataclass(frozen=True, eq=False)
class DenseMap:
    """Depth, or other numbers for each pixel."""

    values: np.ndarray  # float32 [height, width, channels]
    region: tuple[float, ...]  # x1, y1, x2, y2: the part of the frame that the map covers


@dataclass(frozen=True)
class Text:
    text: str
    score: float


@dataclass(frozen=True, eq=False)
class Embedding:
    embedding: np.ndarray  # float32 [dimensions]


@dataclass(frozen=True, eq=False)
class Pose:
    keypoints: np.ndarray  # [points, 3]: x and y in the frame's pixels, and a score


# A model with no task gives its outputs by name. Several frames or regions give a list.
Prediction = (
    Detections
    | Classes
    | ClassMap
    | DenseMap
    | Picture
    | Text
    | Embedding
    | Pose
    | dict[str, np.ndarray]
    | list["Prediction"]
)


@dataclass(frozen=True)
class StreamReply(Generic[T]):
    """The answer to one frame of a stream. A frame that fails leaves the stream open."""

    index: int  # Of the frame, from 0.
    result: T | None = None
    error: Error | None = None
    dropped: bool = False  # A newer frame took its place; it has neither result nor error.
