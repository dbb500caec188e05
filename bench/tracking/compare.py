#!/usr/bin/env python3
"""Scores a server's tracking beside Ultralytics' ByteTrack, with py-motmetrics.

TRACKS holds NAME_detections.txt and NAME_truth.txt in MOTChallenge's format. For each sequence, a
model that replays the detections is written into MODELS, which the server must be watching. Exits
with 1 if the server's MOTA or IDF1 is the lower in any row.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import convlane
import motmetrics
import numpy as np
import onnx
from ultralytics.engine.results import Boxes
from ultralytics.trackers.byte_tracker import BYTETracker

# Each tracker's threshold for a first match, and ByteTrack's for a new track: Ultralytics'
# defaults, those of ByteTrack's demo, and those of its evaluation on MOT17.
THRESHOLDS = [(0.25, 0.25), (0.5, 0.6), (0.6, 0.7)]
LOAD_SECONDS = 60

Tracked = tuple[np.ndarray, np.ndarray]  # One frame's ids, and its boxes as x1, y1, x2, y2.


def corners(rows: np.ndarray) -> np.ndarray:
    return np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])


def by_frame(rows: np.ndarray, frames: int) -> list[np.ndarray]:
    return [rows[rows[:, 0] == frame + 1] for frame in range(frames)]


def save_replayer(path: Path, detections: list[np.ndarray], width: int, height: int) -> None:
    """A detector that reads a frame's number from its first pixel."""
    table = np.zeros((len(detections), max(map(len, detections)), 6), np.float32)
    for rows, found in zip(table, detections, strict=True):
        rows[: len(found), :5] = np.column_stack([corners(found), found[:, 6]])
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[1, 3, {height}, {width}] x) => (float[1, {table.shape[1]}, 6] y) {{
            pixel = Slice(x, starts, ends)
            digits = Flatten(pixel)
            number = MatMul(digits, places)
            whole = Round(number)
            valid = Min(whole, last)
            index = Cast<to = 7>(valid)
            y = Gather(table, index) }}""")
    constants: dict[str, np.ndarray] = {
        "starts": np.zeros(4, np.int64),
        "ends": np.array([1, 3, 1, 1], np.int64),
        "places": np.array([256, 1, 0], np.float32),
        "last": np.array(len(table) - 1, np.float32),
        "table": table,
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    path.with_suffix(".pbtxt").write_text("frames { std: 1 } detect { head: END_TO_END }\n")
    onnx.save(model, path)


def wait_for(client: convlane.Client, model: str, frame: np.ndarray) -> None:
    deadline = time.monotonic() + LOAD_SECONDS
    while True:
        try:
            client.predict(model, frame)
            return
        except convlane.Error:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def numbered_frames(count: int, width: int, height: int) -> Iterator[np.ndarray]:
    for number in range(count):
        frame = np.zeros((height, width, 3), np.uint8)
        frame[0, 0, :2] = divmod(number, 256)
        yield frame


def ours(
    client: convlane.Client, model: str, frames: Iterator[np.ndarray], threshold: float
) -> Iterator[Tracked]:
    for reply in client.predict_stream(model, frames, track=True, score_threshold=threshold):
        found = reply.result
        assert isinstance(found, convlane.Detections) and found.track_ids is not None, reply
        yield found.track_ids, found.boxes


def bytetrack(
    detections: list[np.ndarray], size: tuple[int, int], first_match: float, new_track: float
) -> Iterator[Tracked]:
    settings = SimpleNamespace(
        track_high_thresh=first_match,
        track_low_thresh=0.1,
        new_track_thresh=new_track,
        track_buffer=30,
        match_thresh=0.8,
        fuse_score=True,
    )
    tracker = BYTETracker(settings)
    for found in detections:
        rows = np.column_stack([corners(found), found[:, 6], np.zeros(len(found))])
        tracks = tracker.update(Boxes(rows, size[::-1])).reshape(-1, 8)
        yield tracks[:, 4], tracks[:, :4]


def score(tracked: Iterator[Tracked], truth: list[np.ndarray]) -> np.ndarray:
    """MOTA and IDF1 in per cent, where boxes match at an IoU of 0.5."""
    events = motmetrics.MOTAccumulator(auto_id=True)
    for (ids, boxes), true in zip(tracked, truth, strict=True):
        sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        distances = 1 - motmetrics.distances.boxiou(true[:, None, 2:6], sized[None])
        events.update(true[:, 1], ids, np.where(distances > 0.5, np.nan, distances))
    return 100 * motmetrics.metrics.create().compute(events, metrics=["mota", "idf1"]).values[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--server", default="127.0.0.1:8001")
    parser.add_argument("--size", type=int, nargs=2, default=(640, 480), help="width and height")
    arguments = parser.parse_args()
    size = tuple(arguments.size)
    paths = sorted(arguments.tracks.glob("*_truth.txt"))
    if not paths:
        parser.error(f"{arguments.tracks} has no NAME_truth.txt")

    print("| sequence | threshold | MOTA | ByteTrack's | IDF1 | ByteTrack's |\n" + "|---" * 6 + "|")
    is_behind = False
    with convlane.Client(arguments.server) as client:
        for path in paths:
            name = path.name.removesuffix("_truth.txt")
            true_rows = np.loadtxt(path, delimiter=",")
            found_rows = np.loadtxt(path.with_name(f"{name}_detections.txt"), delimiter=",")
            count = int(true_rows[:, 0].max())
            truth, detections = by_frame(true_rows, count), by_frame(found_rows, count)
            save_replayer(arguments.models / f"{name}.onnx", detections, *size)
            wait_for(client, name, next(numbered_frames(1, *size)))
            for threshold, new_track in THRESHOLDS:
                own = score(ours(client, name, numbered_frames(count, *size), threshold), truth)
                peer = score(bytetrack(detections, size, threshold, new_track), truth)
                figures = " | ".join(f"{a:.1f} | {b:.1f}" for a, b in zip(own, peer, strict=True))
                print(f"| {name} | {threshold} | {figures} |", flush=True)
                is_behind |= bool((own < peer).any())
    return int(is_behind)


if __name__ == "__main__":
    sys.exit(main())
