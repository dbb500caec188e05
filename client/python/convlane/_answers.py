"""Reads a reply's outputs as an answer for each of its frames."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ._masks import Rle
from ._results import (
    Classes,
    ClassMap,
    DenseMap,
    Detections,
    Embedding,
    Picture,
    Pose,
    Prediction,
    Text,
)

Outputs = Mapping[str, np.ndarray]
Tasks = Mapping[str, str]  # The reply's parameter "task", and each "then/MODEL/task".


def _texts(array: np.ndarray | Sequence[bytes]) -> list[str]:
    return [text.decode(errors="replace") for text in array]


def _frames(array: np.ndarray, rank: int) -> np.ndarray:
    """With the frames' axis, which a request for one frame leaves out."""
    return array[None] if array.ndim == rank else array


def _maps(outputs: Outputs, name: str, rank: int) -> list[np.ndarray]:
    """Those of regions and objects are padded to one size on the wire."""
    maps = _frames(outputs[name], rank)
    if "map_sizes" not in outputs:
        return list(maps)
    return [
        one[:rows, :columns]
        for one, (rows, columns) in zip(maps, outputs["map_sizes"], strict=True)
    ]


def _regions(outputs: Outputs) -> list[tuple[float, ...]]:
    return [tuple(region) for region in _frames(outputs["region"], 1).tolist()]


def _second_answers(
    outputs: Outputs, tasks: Tasks, model: str, count: int
) -> list[Prediction | None]:
    prefix = f"then/{model}/"
    own = {name[len(prefix) :]: value for name, value in outputs.items() if name.startswith(prefix)}
    own_tasks = {
        name[len(prefix) :]: task for name, task in tasks.items() if name.startswith(prefix)
    }
    objects = own.pop("objects").tolist()
    del own["cut"]
    each = read_each(own, own_tasks, len(objects)) if objects else []
    answers = dict(zip(objects, each, strict=True))
    return [answers.get(i) for i in range(count)]


def _detections(outputs: Outputs, tasks: Tasks) -> list[Detections]:
    rles = None
    if "masks" in outputs:
        pairs = zip(outputs["mask_sizes"].tolist(), outputs["masks"], strict=True)
        rles = [Rle(size=size, counts=counts) for size, counts in pairs]
    paths = [name.split("/") for name in outputs]
    models = [path[1] for path in paths if path[0] == "then" and path[2:] == ["objects"]]
    count = len(outputs["scores"])
    everything = Detections(
        classes=outputs["classes"],
        labels=_texts(outputs["labels"]),
        scores=outputs["scores"],
        boxes=outputs["boxes"],
        keypoints=outputs.get("keypoints"),
        truncated=False,
        corners=outputs.get("corners"),
        track_ids=outputs.get("track_ids"),
        mask_rles=rles,
        mask_regions=outputs.get("mask_regions"),
        then={model: _second_answers(outputs, tasks, model, count) for model in models},
    )
    counts = outputs["counts"].tolist()
    frames, start = [], 0
    for frame, size in enumerate(counts):
        own = everything if len(counts) == 1 else everything[start : start + size]
        cut = [model for model in models if outputs[f"then/{model}/cut"][frame]]
        frames.append(replace(own, truncated=bool(outputs["truncated"][frame]), cut=cut))
        start += size
    return frames


def _classes(outputs: Outputs, _: Tasks) -> list[Classes]:
    columns = (_frames(outputs[name], 1) for name in ("classes", "labels", "scores"))
    return [
        Classes(classes, _texts(labels), scores)
        for classes, labels, scores in zip(*columns, strict=True)
    ]


def _class_maps(outputs: Outputs, _: Tasks) -> list[ClassMap]:
    labels = _texts(outputs.get("labels", ()))
    pairs = zip(_maps(outputs, "class_map", 2), _regions(outputs), strict=True)
    return [ClassMap(classes, region, labels) for classes, region in pairs]


def _dense_maps(outputs: Outputs, _: Tasks) -> list[DenseMap]:
    pairs = zip(_maps(outputs, "values", 3), _regions(outputs), strict=True)
    return [DenseMap(values, region) for values, region in pairs]


def _read_texts(outputs: Outputs, _: Tasks) -> list[Text]:
    pairs = zip(_texts(outputs["text"]), outputs["scores"].tolist(), strict=True)
    return [Text(text, score) for text, score in pairs]


# Without a row, an answer is its plain outputs.
_KINDS: dict[str, Callable[[Outputs, Tasks], Sequence[Prediction]]] = {
    "detect": _detections,
    "detect_text": _detections,
    "classify": _classes,
    "segment": _class_maps,
    "dense": _dense_maps,
    "read_text": _read_texts,
    "embed": lambda outputs, _: [Embedding(row) for row in _frames(outputs["embedding"], 1)],
    "pose": lambda outputs, _: [Pose(points) for points in _frames(outputs["keypoints"], 2)],
    "image": lambda outputs, _: [Picture(pixels) for pixels in _maps(outputs, "image", 3)],
}


def read_each(outputs: Outputs, tasks: Tasks, count: int) -> list[Prediction]:
    """The answers of a reply about `count` frames, regions or objects."""
    if read := _KINDS.get(tasks.get("task", "")):
        return list(read(outputs, tasks))
    if count == 1:  # The network's outputs need not have a batch axis.
        return [dict(outputs)]
    parts = (np.split(array, count) for array in outputs.values())
    return [dict(zip(outputs, own, strict=True)) for own in zip(*parts, strict=True)]
