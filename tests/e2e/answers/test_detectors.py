"""DETR's and SCRFD's heads, masks, oriented boxes and Ultralytics' tasks, beside NumPy."""

import runpy

import grpc
import numpy as np
import onnx
import onnxruntime
import pytest
from frame_calls import ask, assert_refused
from harness import ROOT, SHARED, Server, refusal, save_model
from PIL import Image

# The Python client's decoder of masks, which needs nothing else of its package.
decode = runpy.run_path(ROOT / "client/python/convlane/_masks.py")["decode"]

RNG = np.random.default_rng(3)
PICTURE = "float[1, 3, 64, 64] x"
# Frames of 96x192 fill rows 16 to 48 of the input, at a third of their size.
DARK, LIGHT = (np.full((96, 192, 3), level, np.uint8) for level in (0, 255))


def uniform(low, high, *shape):
    return np.float32(RNG.uniform(low, high, shape))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def corners_of(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])


def save_head(path, settings=None, metadata=None, **outputs):
    """Each output is its array's first item for a dark frame, and its last for a light one."""
    ports = ", ".join(f"float{[1, *x.shape[1:]]} {name}" for name, x in outputs.items())
    nodes = "top = ReduceMax<keepdims = 0>(x) light = Greater(top, level)"
    constants = {"level": 0.9}
    for name, x in outputs.items():
        nodes += f" {name} = Where(light, {name}_light, {name}_dark)"
        constants |= {f"{name}_dark": x[:1], f"{name}_light": x[-1:]}
    save_model(path, f"({PICTURE}) => ({ports}) {{ {nodes} }}", settings, **constants)
    if metadata:
        add_metadata(path, **metadata)


def add_metadata(path, **metadata):
    model = onnx.load(path)
    usual = {"stride": "32", "imgsz": "[64, 64]", "names": "{0: 'ant', 1: 'bee'}"}
    onnx.helper.set_model_props(model, usual | metadata)
    onnx.save(model, path)


def by_frame(outputs, name):
    return np.split(np.asarray(outputs[name]), np.cumsum(outputs["counts"])[:-1])


LOGITS = uniform(-6, 6, 1, 20, 3)
FRACTIONS = np.concatenate([uniform(0.3, 0.7, 1, 20, 2), uniform(0.1, 0.5, 1, 20, 2)], 2)
ROWS = np.concatenate([FRACTIONS, sigmoid(LOGITS[..., :1]), LOGITS[..., 1:2] > 0], 2)

# For each of two frames: centres, sizes, two classes' scores and nine prototypes' weights.
CENTRES = np.concatenate([uniform(4, 60, 2, 1, 12), uniform(20, 44, 2, 1, 12)], 1)
SEGMENTS = np.concatenate(
    [CENTRES, uniform(8, 40, 2, 2, 12), uniform(0.3, 1, 2, 2, 12), uniform(-1, 1, 2, 9, 12)], 1
)
SEGMENTS[:, 6:, 0] = 0  # Its mask is empty.
PROTOTYPES = uniform(-1, 1, 2, 9, 16, 16)

# More candidates than a list of detections can hold.
TURNED = np.concatenate(
    [
        uniform(10, 54, 2, 2, 1500),
        uniform(6, 30, 2, 2, 1500),
        uniform(0.1, 1, 2, 2, 1500),
        uniform(-0.8, 2.3, 2, 1, 1500),
    ],
    1,
)

STRIDES = (8, 16, 32)
FACES = [
    uniform(low, high, 2 * (64 // stride) ** 2, channels)
    for low, high, channels in [(0, 0.6, 1), (0.2, 1, 4), (-1, 1, 10)]
    for stride in STRIDES
]

# As the authors' exports end, with the class as the remainder of a flat index.
RANKED = f"""({PICTURE}, int64[1, 2] orig_target_sizes)
    => (int64[1, 20] labels, float[1, 20, 4] boxes, float[1, 20] scores) {{
  mean = ReduceMean<keepdims = 0>(x)
  nothing = Sub(mean, mean)
  shifted = Add(chances, nothing)
  flat = Flatten(shifted)
  k = Constant<value = int64[1] {{20}}>()
  classes = Constant<value = int64 {{80}}>()
  scores, index = TopK(flat, k)
  labels = Mod(index, classes)
  query = Div(index, classes)
  picked = Gather(fractions, query)
  twice = Concat<axis = 1>(orig_target_sizes, orig_target_sizes)
  sides = Cast<to = 1>(twice)
  boxes = Mul(picked, sides)
}}"""
CHANCES = uniform(0, 1, 1, 20, 80)

# Both outputs are scaled by the share of the pixels that the mask keeps.
MASKED = """(float[N, 3, H, W] x, int64[N, H, W] pixel_mask)
    => (float[N, 1, 92] logits, float[N, 1, 4] pred_boxes) {
  levels = ReduceMean<axes = [1], keepdims = 0>(x)
  nothing = Sub(levels, levels)
  mask = Cast<to = 1>(pixel_mask)
  kept = Add(mask, nothing)
  share = ReduceMean<axes = [1, 2]>(kept)
  logits = Mul(share, cat)
  pred_boxes = Mul(share, box)
}"""

# Filters, suppresses and pads, as an export with nms=True does.
WITH_NMS = f"""({PICTURE}) => (float[1, 12, 6] y) {{
  zero = Constant<value = int64[1] {{0}}>()
  one = Constant<value = int64[1] {{1}}>()
  four = Constant<value = int64 {{4}}>()
  two = Constant<value = int64 {{2}}>()
  most = Constant<value = int64[1] {{12}}>()
  sides = Constant<value = int64[4] {{0, 1, 2, 3}}>()
  both = Constant<value = int64[2] {{0, 1}}>()
  top = ReduceMax<keepdims = 0>(x)
  light = Greater(top, level)
  all = Where(light, light_rows, dark_rows)
  all_scores = Gather<axis = 1>(all, four)
  good = Greater(all_scores, least)
  across = NonZero(good)
  down = Transpose(across)
  rows = GatherND(all, down)
  edges = Gather<axis = 1>(rows, sides)
  boxes = Unsqueeze(edges, zero)
  column = Gather<axis = 1>(rows, four)
  scores = Unsqueeze(column, both)
  triples = NonMaxSuppression(boxes, scores, most, iou)
  indices = Gather<axis = 1>(triples, two)
  kept = Gather(rows, indices)
  size = Shape<end = 1>(kept)
  missing = Sub(most, size)
  pads = Concat<axis = 0>(zero, zero, missing, zero)
  padded = Pad(kept, pads)
  y = Unsqueeze(padded, zero)
}}"""
UNSUPPRESSED = np.float32(
    [np.hstack([corners_of(x.T), x.T[:, 4:5], x.T[:, 5:6] > 0.6]) for x in SEGMENTS]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in ("detr", "rtdetr"):
        save_head(folder / f"{name}.onnx", f'preset: "{name}"', pred_boxes=FRACTIONS, logits=LOGITS)
    save_head(folder / "rows.onnx", None, {"task": "detect", "head": "RTDETRDecoder"}, y=ROWS)
    older = {"task": "detect", "description": "Ultralytics rtdetr-l model"}
    save_head(
        folder / "older.onnx", None, older, y=np.dstack([FRACTIONS, sigmoid(LOGITS[..., :2])])
    )
    for name, fit in [("ranked", "STRETCH"), ("ranked_boxed", "LETTERBOX_CENTRED")]:
        settings = f'preset: "dfine" frames {{ fit: {fit} }} detect {{ clip_boxes: false }}'
        save_model(
            folder / f"{name}.onnx",
            RANKED,
            settings,
            chances=CHANCES,
            fractions=corners_of(FRACTIONS[0]),
        )
    save_model(
        folder / "masked.onnx",
        MASKED,
        'preset: "detr" frames { width: 48 height: 32 }',
        cat=20 * np.eye(92)[17],
        box=[0.5, 0.5, 0.5, 0.25],
    )

    segment = {"task": "segment"}
    for name, settings in [("masks", None), ("no_masks", "detect { masks: false }")]:
        save_head(folder / f"{name}.onnx", settings, segment, y=SEGMENTS, prototypes=PROTOTYPES)
    broken = np.stack([PROTOTYPES[0], PROTOTYPES[0] * np.nan])
    save_head(folder / "broken.onnx", None, segment, y=SEGMENTS, prototypes=broken)
    save_head(folder / "turned.onnx", None, {"task": "obb"}, y=TURNED)
    row = np.float32([[[32, 32, 32, 16, 0.9, 1, np.pi / 2]]])
    ends = {"task": "obb", "end2end": "True"}
    save_head(folder / "upright.onnx", "frames { fit: STRETCH }", ends, y=row)

    ports = ", ".join(f"float{list(x.shape)} y{i}" for i, x in enumerate(FACES))
    nodes = " ".join(f"y{i} = Add(c{i}, nothing)" for i in range(len(FACES)))
    nothing = "mean = ReduceMean<keepdims = 0>(x) nothing = Sub(mean, mean)"
    save_model(
        folder / "faces.onnx",
        f"({PICTURE}) => ({ports}) {{ {nothing} {nodes} }}",
        'preset: "scrfd" detect { clip_boxes: false }',
        **{f"c{i}": x for i, x in enumerate(FACES)},
    )

    rows = {"dark_rows": UNSUPPRESSED[0], "light_rows": UNSUPPRESSED[1]}
    save_model(folder / "nms.onnx", WITH_NMS, level=0.9, least=0.5, iou=0.2, **rows)
    add_metadata(folder / "nms.onnx", task="detect", args="{'nms': True}")
    save_model(
        folder / "nonzero.onnx",
        "(float[5] x) => (int32[1, n] y) { z = NonZero(x) y = Cast<to = 6>(z) }",
    )

    graph = f"({PICTURE}) => (float[1, 1, 64, 64] y) {{ y = ReduceMean<axes = [1]>(x) }}"
    save_model(folder / "depth.onnx", graph)
    add_metadata(folder / "depth.onnx", task="depth")
    graph = f"({PICTURE}) => (int64[1, 64, 64] y) {{ y = ArgMax<axis = 1, keepdims = 0>(x) }}"
    save_model(folder / "semantic.onnx", graph)
    add_metadata(folder / "semantic.onnx", task="semantic", names="['red', 'green', 'blue']")
    return folder


@pytest.fixture(scope="module")
def models(folder):
    with Server("--models", folder) as server:
        yield server.connect()


def assert_queries(outputs, scores, threshold, clip=True):
    """`scores` are [queries, classes], for the boxes of FRACTIONS."""
    best = np.argsort(-scores, axis=None, kind="stable")[: len(scores)]
    queries, classes = np.divmod(best[scores.flat[best] > threshold], scores.shape[1])
    assert len(queries) > 5
    np.testing.assert_array_equal(outputs["classes"], classes)
    np.testing.assert_allclose(outputs["scores"], scores[queries, classes], atol=1e-5)
    boxes = corners_of(FRACTIONS[0, queries])
    boxes = boxes.clip(0, 1) if clip else boxes
    np.testing.assert_allclose(outputs["boxes"], boxes * [192, 96, 192, 96], atol=1e-3)


def test_detr_has_a_class_for_no_object(models, backend):
    chances = np.exp(LOGITS[0]) / np.exp(LOGITS[0]).sum(1, keepdims=True)
    assert_queries(ask(models, "detr", DARK, backend=backend), chances[:, :-1], 0.5)


def test_a_query_of_rtdetr_may_have_several_classes(models, backend):
    assert_queries(ask(models, "rtdetr", DARK, backend=backend), sigmoid(LOGITS[0]), 0.5)


def test_ultralytics_rtdetr_in_both_its_forms(models, backend):
    named = ROWS[0, :, 4:5] * np.eye(2)[np.int64(ROWS[0, :, 5])]
    assert_queries(ask(models, "rows", DARK, backend=backend), named, 0.25, clip=False)
    scores = sigmoid(LOGITS[0, :, :2])
    best = scores * (scores == scores.max(1, keepdims=True))
    assert_queries(ask(models, "older", DARK, backend=backend), best, 0.25, clip=False)


def test_the_size_input_is_filled_for_any_fit(models, backend):
    stretched = ask(models, "ranked", DARK, backend=backend)
    assert_queries(stretched, CHANCES[0], 0.4, clip=False)
    assert not any(label.isdigit() for label in stretched["labels"])
    boxed = ask(models, "ranked_boxed", DARK, backend=backend)["boxes"]
    np.testing.assert_allclose(boxed, stretched["boxes"] * [1, 2, 1, 2] - [0, 48, 0, 48], atol=1e-3)


def test_the_pixel_mask_is_filled_at_any_size(models, backend):
    for size, box in [((96, 192), [48, 36, 144, 60]), ((80, 40), [10, 30, 30, 50])]:
        outputs = ask(models, "masked", np.zeros((2, *size, 3), np.uint8), backend=backend)
        assert outputs["labels"] == ["cat", "cat"]
        np.testing.assert_allclose(outputs["boxes"], [box, box], atol=1e-3)


def test_deim_gives_what_onnx_runtime_does(tmp_path, backend):
    file = SHARED / "data/models/deimv2_atto.onnx"
    if not file.exists():
        pytest.skip(f"{file} is absent")
    (tmp_path / "deim.onnx").symlink_to(file)
    (tmp_path / "deim.pbtxt").write_text('preset: "dfine"')
    session = onnxruntime.InferenceSession(file)
    with Server("--models", tmp_path) as server:
        for name, label in [("astronaut", "person"), ("chelsea", "cat")]:
            photo = Image.open(SHARED / f"data/photos/{name}.png")
            levels = np.float32(photo.resize((320, 320), Image.Resampling.BILINEAR))
            inputs = {"images": levels.transpose(2, 0, 1)[None] / 255}
            _, boxes, scores = session.run(None, inputs | {"orig_target_sizes": [photo.size]})
            outputs = ask(server.connect(), "deim", np.asarray(photo), backend=backend)
            assert outputs["labels"][0] == label
            np.testing.assert_allclose(outputs["scores"][0], scores[0, 0], atol=0.01)
            np.testing.assert_allclose(outputs["boxes"][0], boxes[0, 0], atol=1)


def enlarged(values, factor):
    """Bilinear, along the last two axes."""
    for axis in (-2, -1):
        size = values.shape[axis]
        places = (np.arange(size * factor) + 0.5) / factor - 0.5
        weights = np.array([np.interp(places, np.arange(size), cell) for cell in np.eye(size)])
        values = np.moveaxis(np.moveaxis(values, axis, -1) @ weights, -1, axis)
    return values


@pytest.mark.parametrize("frame_size", [False, True])
def test_masks(models, backend, frame_size):
    frames = np.stack([DARK, LIGHT])
    outputs = ask(models, "masks", frames, backend=backend, iou_threshold=1, frame_size=frame_size)
    size = [96, 192] if frame_size else [32, 64]
    assert outputs["mask_sizes"].tolist() == [size] * len(outputs["masks"])
    assert outputs["mask_regions"].tolist() == [[0, 0, 192, 96]] * len(outputs["masks"])
    for head, prototypes, counts in zip(
        SEGMENTS, PROTOTYPES, by_frame(outputs, "masks"), strict=True
    ):
        rows = head.T[np.argsort(-head[4:6].max(0))]
        logits = np.tensordot(rows[:, 6:], prototypes, 1)
        logits = enlarged(logits[:, 4:12], 12) if frame_size else enlarged(logits, 4)[:, 16:48]
        edges = (corners_of(rows) - [0, 16, 0, 16]) * (3 if frame_size else 1)
        x1, y1, x2, y2 = edges.T[..., None, None]
        y, x = np.mgrid[: size[0], : size[1]]
        expected = (logits > 0) & (x >= x1) & (x < x2) & (y >= y1) & (y < y2)
        shown = expected.any((1, 2))
        assert 8 < shown.sum() < len(rows)
        masks = np.array([decode({"size": size, "counts": each.encode()}) for each in counts])
        is_clear = np.abs(logits[shown]) > 1e-5
        np.testing.assert_array_equal(masks[is_clear], expected[shown][is_clear])


def test_no_objects_have_no_masks(models):
    outputs = ask(models, "masks", DARK, score_threshold=1)
    assert (outputs["masks"], outputs["mask_sizes"].shape) == ([], (0, 2))


def test_masks_can_be_turned_off(models):
    outputs = ask(models, "no_masks", DARK, iou_threshold=1)
    assert "masks" not in outputs
    assert len(outputs["boxes"]) == 12
    assert "frame_size" in refusal(ask, models, "no_masks", DARK, frame_size=True).details()


def test_prototypes_that_are_not_finite_fail_their_frame(models):
    assert refusal(ask, models, "broken", LIGHT).code() == grpc.StatusCode.INTERNAL


def overlaps(rows):
    """One less the Hellinger distance of each pair of boxes, taken as Gaussians."""
    cos, sin = np.cos(rows[:, 6]), np.sin(rows[:, 6])
    axes = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1) * rows[:, None, 2:4]
    own = axes @ axes.transpose(0, 2, 1) / 12
    mean = (own[:, None] + own) / 2
    apart = (rows[:, None, :2] - rows[:, :2])[..., None]
    distance = (apart * np.linalg.solve(mean, apart)).sum((2, 3)) / 8
    spreads = np.sqrt(np.outer(np.linalg.det(own), np.linalg.det(own)))
    distance += np.log(np.linalg.det(mean) / spreads) / 2
    return 1 - np.sqrt((1 - np.exp(-distance)).clip(0))


def test_oriented_boxes(models, backend):
    outputs = ask(models, "turned", np.stack([DARK, LIGHT]), backend=backend, iou_threshold=0.6)
    assert not outputs["truncated"].any()
    for head, corners in zip(np.float64(TURNED), by_frame(outputs, "corners"), strict=True):
        rows = head.T[np.argsort(-head[4:6].max(0))]
        rows = rows[rows[:, 4:6].max(1) > 0.25]
        is_kept = np.ones(len(rows), bool)
        for each in (0, 1):
            own = rows[:, 4:6].argmax(1) == each
            is_kept[own] = ~(np.triu(overlaps(rows[own]), 1) > 0.6).any(0)
        assert is_kept[1024:].any()
        x, y, width, height, _, _, angle = rows[is_kept].T[..., None]
        sides = width / 2 * [-1, 1, 1, -1] + 1j * height / 2 * [-1, -1, 1, 1]
        points = (x + 1j * (y - 16) + sides * np.exp(1j * angle)) * 3
        np.testing.assert_allclose(corners, np.dstack([points.real, points.imag]), atol=1e-3)
    corners = outputs["corners"]
    np.testing.assert_array_equal(outputs["boxes"], np.hstack([corners.min(1), corners.max(1)]))
    assert ask(models, "turned", DARK, iou_threshold=1)["truncated"].all()


def test_a_stretch_is_undone_after_the_turn(models, backend):
    outputs = ask(models, "upright", DARK, backend=backend)
    assert outputs["labels"] == ["bee"]
    expected = [[120, 24], [120, 72], [72, 72], [72, 24]]
    np.testing.assert_allclose(outputs["corners"][0], expected, atol=1e-3)


def test_scrfd(models, backend):
    cells = [
        np.stack([x, y], -1).reshape(-1, 2).repeat(2, 0)
        for y, x in (np.mgrid[: 64 // stride, : 64 // stride] for stride in STRIDES)
    ]
    steps = np.repeat(STRIDES, [len(each) for each in cells])[:, None]
    centres = np.vstack(cells) * steps
    scores, sides, points = (np.vstack(FACES[i : i + 3]) for i in (0, 3, 6))
    best = np.argsort(-scores[:, 0])[: (scores > 0.5).sum()]
    boxes = np.hstack([centres - sides[:, :2] * steps, centres + sides[:, 2:] * steps])
    points = centres[:, None] + (points * steps).reshape(-1, 5, 2)

    # The frame becomes 64x33, and InsightFace goes back by the height's gain on both axes.
    frame = np.zeros((100, 192, 3), np.uint8)
    outputs = ask(models, "faces", frame, backend=backend, iou_threshold=1)
    assert outputs["labels"] == ["face"] * len(best)
    np.testing.assert_allclose(outputs["boxes"], boxes[best] / 0.33, atol=1e-3)
    np.testing.assert_allclose(outputs["keypoints"], points[best] / 0.33, atol=1e-3)


def test_an_export_with_nms_answers_a_batch(models, folder, backend):
    outputs = ask(models, "nms", np.stack([DARK, LIGHT]), backend=backend)
    session = onnxruntime.InferenceSession(folder / "nms.onnx")
    for level, scores in enumerate(by_frame(outputs, "scores")):
        rows = session.run(None, {"x": np.full((1, 3, 64, 64), level, np.float32)})[0][0]
        assert 1 < len(scores) < (UNSUPPRESSED[level, :, 4] > 0.5).sum()
        np.testing.assert_array_equal(scores, rows[rows[:, 4] > 0, 4])


def test_an_output_has_the_size_that_its_values_give(models):
    assert models.infer("nonzero", x=np.float32([0, 2, 0, 0, 1]))["y"].tolist() == [[1, 4]]
    assert models.infer("nonzero", x=np.zeros(5, np.float32))["y"].shape == (1, 0)


def test_semantic_exports_are_letterboxed_and_depth_ones_stretched(models):
    green = LIGHT * np.uint8([0, 1, 0])
    outputs = ask(models, "semantic", green)
    np.testing.assert_array_equal(outputs["class_map"], np.ones((32, 64)))
    assert outputs["labels"] == ["red", "green", "blue"]
    np.testing.assert_allclose(
        ask(models, "depth", green)["values"], np.full((64, 64, 1), 1 / 3), 1e-6
    )


@pytest.mark.parametrize(
    ("settings", "outputs", "words"),
    [
        ('preset: "detr"', {"y": ROWS}, "must give logits and pred_boxes"),
        ('preset: "detr"', {"logits": LOGITS, "pred_boxes": FRACTIONS * 64}, "fractions"),
        ('preset: "detr" labels: "a"', {"logits": LOGITS, "b": FRACTIONS}, "has 2 classes"),
        ('preset: "dfine"', {"boxes": FRACTIONS, "scores": LOGITS}, "labels, boxes and scores"),
        ('preset: "rtdetr" detect { masks: true }', {"y": ROWS}, "neither masks nor"),
        ('preset: "yolov8" detect { masks: true }', {"y": SEGMENTS}, "the second output"),
        ('preset: "yolov8" detect { oriented: true keypoints: 1 }', {"y": TURNED}, "neither"),
        ('preset: "scrfd"', {"y": ROWS}, "it has 1 outputs"),
        ('preset: "scrfd"', {f"y{i}": x[None, 1:] for i, x in enumerate(FACES)}, "for each cell"),
    ],
)
def test_refusals(tmp_path, settings, outputs, words):
    save_head(tmp_path / "model.onnx", settings, **outputs)
    assert_refused(tmp_path / "model.onnx", words)


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        (
            f"({PICTURE}, float[1] gain) => (float[1, 3, 64, 64] y) {{ y = Mul(x, gain) }}",
            "fill 'gain'",
        ),
        (f"({PICTURE}) => (int64[4, n] y) {{ y = NonZero(x) }}", "served only as a tensor"),
    ],
)
def test_networks_that_cannot_take_frames(tmp_path, graph, words):
    save_model(tmp_path / "model.onnx", graph, "frames {}")
    assert_refused(tmp_path / "model.onnx", words)
