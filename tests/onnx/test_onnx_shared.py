"""Other people's exports, and the regression cases, from the shared folder."""

import itertools
import math

import numpy as np
import pytest
from backend_cases import (
    assert_pass,
    every_backend,
    plain_fp16,
    reference,
    shared,
    steps_of,
    write_data,
)
from PIL import Image, ImageDraw, ImageFont

PHOTOS = ["astronaut", "coffee", "chelsea"]
every_precision = pytest.mark.parametrize("fp16", [False, True], ids=["fp32", "fp16"])


@every_backend
@every_precision
def test_regression_cases(backend, fp16):
    folders = sorted(model.parent for model in shared("cases").glob("*/model.onnx"))
    assert_pass(folders, backend, *(["--fp16", "--rtol=1e-2", "--atol=1e-2"] if fp16 else []))


def photo(name):
    return np.asarray(Image.open(shared(f"data/photos/{name}.png")).convert("RGB"), np.float64)


def planes(image):
    return image.transpose(2, 0, 1)[None].astype(np.float32)


def letterbox(name, side, fill):
    """The BGR photo at the top left of a square, and its scale."""
    image = photo(name)[..., ::-1]
    scale = side / max(image.shape[:2])
    for axis, size in enumerate(image.shape[:2]):
        count = size * side // max(photo(name).shape[:2])
        at = np.clip((np.arange(count) + 0.5) * size / count - 0.5, 0, size - 1)
        low = at.astype(int)
        weight = np.expand_dims(at - low, (1, 2) if axis == 0 else 1)
        high = np.minimum(low + 1, size - 1)
        image = image.take(low, axis) * (1 - weight) + image.take(high, axis) * weight
    square = np.full((side, side, 3), float(fill))
    square[: image.shape[0], : image.shape[1]] = image.round()
    return square, scale


def distance(results, expected):
    pairs = zip(itertools.chain(*results), itertools.chain(*expected), strict=True)
    return math.hypot(*(np.linalg.norm(a - b) for a, b in pairs))


def infer(name, inputs, folder, backend, fp16):
    """Our outputs for each input, which have been compared with ONNX Runtime's."""
    path = folder / "model.onnx"
    path.symlink_to(shared(f"data/models/{name}.onnx"))
    expected = [reference(path, [x]) for x in inputs]
    for index, x in enumerate(inputs):
        write_data(folder, [x], expected[index], index)
    flags = ["--fp16", "--atol=inf"] if fp16 else ["--peak_tol=1e-4"]
    (outcome,) = assert_pass([folder], backend, "--write", *flags)
    assert "; batchable" in outcome.details
    results = [
        [
            np.fromfile(folder / f"test_data_set_{index}/actual_{i}.bin", y.dtype).reshape(y.shape)
            for i, y in enumerate(outputs)
        ]
        for index, outputs in enumerate(expected)
    ]
    if fp16:
        # No fixed bound fits: rounding alone moves some of YOLOX-Nano's background boxes by 0.4.
        plain = plain_fp16(path)
        error = distance(results, expected)
        plain_error = distance([reference(plain, [x]) for x in inputs], expected)
        print(f"{name}: the error is {error / plain_error:.2f} of plain FP16's")
        assert error <= 1.5 * plain_error
    return results


def cells(side):
    """The x, y and stride of each row of a head."""
    rows = [(x, y, s) for s in (8, 16, 32) for y in range(side // s) for x in range(side // s)]
    return np.split(np.array(rows, float), [2], axis=1)


def centred_boxes(t, side):
    cell, stride = cells(side)
    centre, size = (t[:, :2] + cell) * stride, np.exp(t[:, 2:4]) * stride
    return np.hstack([centre - size / 2, centre + size / 2])


def assert_finds(scores, boxes, threshold, expected, fp16):
    """Each class that `expected` lists has that best box, and no other passes the threshold."""
    assert set(np.flatnonzero(scores.max(0) > threshold)) == set(expected)
    for label, (score, *box) in expected.items():
        best = scores[:, label].argmax()
        assert scores[best, label] == pytest.approx(score, abs=1e-2 if fp16 else 1e-3)
        assert boxes[best] == pytest.approx(box, abs=2 if fp16 else 0.2)


def only_best_class(scores):
    return scores * (scores == scores.max(1, keepdims=True))


@every_backend
@every_precision
def test_yolox_nano(tmp_path, backend, fp16):
    expected = [
        {0: (0.9258, 11.4, 20.2, 368.8, 507.2)},
        {41: (0.8984, 162.2, 16.3, 420.9, 294.2), 60: (0.7379, 0.3, 0.4, 598.2, 397.9)},
        {15: (0.6210, -13.5, -16.4, 449.5, 300.4)},
    ]
    squares, scales = zip(*(letterbox(name, 416, 114) for name in PHOTOS), strict=True)
    results = infer("yolox_nano", list(map(planes, squares)), tmp_path, backend, fp16)
    for ((head,),), scale, found in zip(results, scales, expected, strict=True):
        scores = only_best_class(head[:, 4:5] * head[:, 5:])
        assert_finds(scores, centred_boxes(head, 416) / scale, 0.3, found, fp16)


@every_backend
@every_precision
def test_yunet(tmp_path, backend, fp16):
    square, scale = letterbox("astronaut", 320, 0)
    (outputs,) = infer("yunet_n_320", [planes(square)], tmp_path, backend, fp16)
    face, presence, boxes = (np.hstack(outputs[first : first + 3])[0] for first in (0, 3, 6))
    expected = {0: (0.8785, 179.7, 59.7, 270.2, 177.3)}
    assert_finds(face * presence, centred_boxes(boxes, 320) / scale, 0.2, expected, fp16)


@every_backend
@every_precision
def test_nanodet(tmp_path, backend, fp16):
    expected = [
        {0: (0.6752, 11.3, 10.9, 358.4, 508.3)},
        {41: (0.6690, 170.5, 17.8, 422.0, 314.6), 60: (0.4874, 0.7, 6.5, 546.6, 389.6)},
        {15: (0.6998, 1.0, -1.1, 415.3, 288.8)},
    ]
    squares, scales = zip(*(letterbox(name, 320, 0) for name in PHOTOS), strict=True)
    inputs = [planes((s - [103.53, 116.28, 123.675]) / [57.375, 57.12, 58.395]) for s in squares]
    results = infer("nanodet_m_320", inputs, tmp_path, backend, fp16)
    cell, stride = cells(320)
    for outputs, scale, found in zip(results, scales, expected, strict=True):
        scores, logits = (np.hstack([y for y in outputs if y.shape[2] == n])[0] for n in (80, 32))
        odds = np.exp(logits.reshape(-1, 4, 8))
        sides = odds @ np.arange(8) / odds.sum(2) * [-1, -1, 1, 1]
        boxes = (np.tile(cell + 0.5, 2) + sides) * stride / scale
        assert_finds(only_best_class(scores), boxes, 0.4, found, fp16)


@every_backend
@every_precision
def test_espcn(tmp_path, backend, fp16):
    expected = [
        (0.5062, -0.1052, 1.1971, 0.6953),
        (0.3813, -0.0448, 1.2989, 0.2392),
        (0.4497, -0.0006, 0.9592, 0.4792),
    ]
    inputs = [
        planes(photo(name)[:224, :224] @ [[0.299], [0.587], [0.114]] / 255) for name in PHOTOS
    ]
    results = infer("espcn_x3", inputs, tmp_path, backend, fp16)
    for (y,), figures in zip(results, expected, strict=True):
        found = (y.mean(), y.min(), y.max(), y[0, 0, 300, 301])
        assert found == pytest.approx(figures, abs=5e-3 if fp16 else 1e-4)


@every_backend
@every_precision
def test_ppocr(tmp_path, backend, fp16):
    inputs = []
    for image in map(photo, PHOTOS):
        crop = image[: image.shape[0] // 32 * 32, : image.shape[1] // 32 * 32, ::-1]
        inputs.append(planes((crop / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]))
    results = infer("ppocrv3_det", inputs, tmp_path, backend, fp16)
    if fp16:
        return  # The figures below are of stray responses on the sigmoid's slope.
    for (y,), (peak, count) in zip(results, [(0.8737, 8), (0, 0), (1, 742)], strict=True):
        assert y.max() == pytest.approx(peak, abs=2e-4)
        assert (y > 0.3).sum() == count


def written(text, width):
    line = Image.new("RGB", (width, 32), "white")
    ImageDraw.Draw(line).text((4, 1), text, "black", ImageFont.load_default(24))
    return planes(np.asarray(line) / 127.5 - 1)


@every_backend
@every_precision
def test_ppocr_recogniser(tmp_path, backend, fp16):
    alphabet = ["", *shared("data/models/ppocr_rec_en.txt").read_text().splitlines(), " "]
    inputs = [written("Gate42", 96), np.vstack([written("Parking", 128), written("B7395", 128)])]
    results = infer("ppocr_rec_en", inputs, tmp_path, backend, fp16)
    read = [
        "".join(alphabet[best] for best, _ in itertools.groupby(line.argmax(1))).strip()
        for (lines,) in results
        for line in lines
    ]
    assert read == ["Gate42", "Parking", "B7395"]


@every_backend
@every_precision
def test_deimv2(tmp_path, backend, fp16):
    path = tmp_path / "model.onnx"
    path.symlink_to(shared("data/models/deimv2_atto.onnx"))
    photos = [Image.fromarray(photo(name).astype(np.uint8)) for name in PHOTOS]
    images = [np.asarray(each.resize((320, 320), Image.Resampling.BILINEAR)) for each in photos]
    inputs = [
        np.vstack([planes(image / 255) for image in images]),
        np.int64([each.size for each in photos]),
    ]
    expected = reference(path, inputs)
    write_data(tmp_path, inputs, expected)
    steps = steps_of(tmp_path, backend, "--write", *(["--fp16"] if fp16 else []))
    assert sum(step.startswith("attention") for step in steps) == 3
    # Further down, near ties may swap.
    labels, boxes, scores = (
        np.fromfile(tmp_path / f"test_data_set_0/actual_{i}.bin", y.dtype).reshape(y.shape)[:, 0]
        for i, y in enumerate(expected)
    )
    assert labels.tolist() == expected[0][:, 0].tolist() == [0, 60, 15]
    assert boxes == pytest.approx(expected[1][:, 0], abs=2 if fp16 else 0.01)
    assert scores == pytest.approx(expected[2][:, 0], abs=1e-2 if fp16 else 1e-4)
