"""Finding lines of text, and reading them."""

import numpy as np
import pytest
from frame_calls import ask, assert_refused, mirror
from harness import SHARED, Server, save_model
from PIL import Image, ImageDraw, ImageFont

# A line's five rows are the scores of the blank, three letters and the space.
READER = """(float[N, 1, 5, W] x) => (float[N, W, 5] y) {
  rows = ReduceMax<axes = [1], keepdims = 0>(x)
  y = Transpose<perm = [0, 2, 1]>(rows)
}"""
READING = 'frames { fit: TEXT_LINE width: 8 std: 255 } label_filename: "letters.txt"'


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, limit in ("map", ""), ("two", "max_detections: 2"):
        settings = f"frames {{ std: 255 }} detect_text {{ {limit} }}"
        save_model(folder / f"{name}.onnx", mirror("N, 1, H, W"), settings)
    shrink = "frames { fit: SHRINK size_multiple: 32 std: 255 width: 128 height: 128 }"
    save_model(folder / "shrunk.onnx", mirror("N, 1, H, W"), shrink + "detect_text {}")
    save_model(folder / "shrink.onnx", mirror(), shrink)
    line = "frames { fit: TEXT_LINE height: 16 width: 64 pad: 127.5 mean: 127.5 std: 127.5 }"
    save_model(folder / "line.onnx", mirror(), line)
    save_model(folder / "fixed_line.onnx", mirror("N, 3, 16, 64"), line)
    # As an editor may save it. The last entry is a space of its own.
    (folder / "letters.txt").write_bytes("\ufeffa\r\nب\r\n \r\n".encode())
    save_model(folder / "read.onnx", READER, READING + "read_text {}")
    save_model(folder / "arabic.onnx", READER, READING + "read_text { right_to_left: true }")
    with Server("--models", folder) as server:
        yield server.connect()


def text_map():
    picture = Image.new("L", (200, 120))
    draw = ImageDraw.Draw(picture)
    draw.rectangle((120, 10, 180, 20), 255)
    draw.rectangle((20, 14, 80, 24), 204)  # Lower than the first, but in its row.
    draw.polygon([(30, 60), (130, 80), (128, 90), (28, 70)], 230)
    draw.rectangle((150, 50, 190, 52), 255)  # Too thin.
    draw.rectangle((150, 110, 199, 119), 128)  # Too faint.
    return np.asarray(picture)


def test_lines_are_paddleocrs_in_reading_order(models, backend):
    lines = ask(models, "map", text_map(), backend=backend)
    # From PaddleOCR 2.10's DBPostProcess.
    assert lines["corners"].tolist() == [
        [[14, 8], [86, 8], [86, 30], [14, 30]],
        [[114, 4], [186, 4], [186, 26], [114, 26]],
        [[24, 51], [138, 75], [133, 98], [19, 74]],
    ]
    np.testing.assert_allclose(lines["scores"], [0.8, 1.0, 0.8214], atol=1e-4)
    enclosing = np.hstack([lines["corners"].min(1), lines["corners"].max(1)])
    np.testing.assert_array_equal(lines["boxes"], enclosing)
    assert lines["labels"] == ["text"] * 3
    assert lines["classes"].tolist() == [0] * 3
    assert lines["truncated"].tolist() == [False]


@pytest.mark.parametrize("slope", [0, 0.05, -0.15])
@pytest.mark.parametrize("model", ["map", "shrunk"])  # The second sees no text in a whole page.
def test_tiles_give_each_slanted_line_once_and_whole(models, model, slope):
    page = Image.new("L", (600, 400))
    tops = range(120, 260, 28)
    for top in tops:
        ends = [(20, 0), (580, 0), (580, 7), (20, 7)]
        ImageDraw.Draw(page).polygon([(x, top + y + slope * x) for x, y in ends], 255)
    lines = ask(models, model, np.asarray(page), tile=128)["corners"]
    assert lines.shape == (len(tops), 4, 2)
    centres = [(300, top + 3.5 + slope * 300) for top in tops]
    np.testing.assert_allclose(lines.mean(1), centres, atol=3)


def test_a_lower_threshold_finds_the_faint_line_within_the_frame(models):
    lines = ask(models, "map", text_map(), score_threshold=0.4)
    assert lines["boxes"][3].tolist() == [144, 104, 199, 119]


def test_frames_of_two_sizes_and_one_with_no_text(models):
    lines = ask(models, "map", [text_map()[:40], np.zeros((9, 9), np.uint8), text_map()])
    assert lines["counts"].tolist() == [2, 0, 3]


def test_a_cut_list_is_flagged(models):
    lines = ask(models, "two", text_map())
    assert (lines["counts"].tolist(), lines["truncated"].tolist()) == ([2], [True])


def test_corners_go_back_to_the_frames_pixels(models):
    small = text_map()[:64, :128]
    corners = ask(models, "shrunk", small)["corners"]
    large = ask(models, "shrunk", small.repeat(3, 0).repeat(3, 1))["corners"]
    np.testing.assert_array_equal(large[0], corners[0] * 3)


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((1080, 1920), (64, 128)),
        ((47, 80), (32, 64)),
        ((49, 113), (64, 128)),
        ((900, 3), (128, 32)),
    ],
)
def test_a_page_is_shrunk_to_the_nearest_multiples(models, size, expected):
    assert ask(models, "shrink", np.zeros(size, np.uint8))["y"].shape[2:] == expected


@pytest.mark.parametrize(
    ("model", "width", "shown", "padded"),
    [
        ("line", 21, 11, 64),
        ("line", 130, 65, 96),
        ("line", 600, 300, 384),
        ("line", 9000, 1024, 1024),
        ("fixed_line", 21, 11, 64),
        ("fixed_line", 600, 64, 64),
    ],
)
def test_a_line_keeps_its_proportions_before_zeros(models, model, width, shown, padded):
    row = ask(models, model, np.full((32, width), 255, np.uint8))["y"][0, 0, 0]
    np.testing.assert_allclose(row, [1] * shown + [0] * (padded - shown), atol=1e-6)


def steps(classes, levels=255):
    return np.uint8(np.eye(5)[classes].T * levels)


def test_repeats_are_merged_and_blanks_dropped(models, backend):
    lines = [steps([1, 1, 0, 1, 4, 2, 2, 3, 0, 2], [255, 9, 9, 51] + [255] * 6), steps([0, 0])]
    outputs = ask(models, "read", lines, backend=backend)
    assert outputs["text"] == ["aa ب ب", ""]
    np.testing.assert_allclose(outputs["scores"], [5.2 / 6, 0], atol=1e-6)


def test_right_to_left_keeps_latin_runs(models):
    assert ask(models, "arabic", steps([1, 4, 2]))["text"] == ["بa "]


@pytest.mark.parametrize(
    ("graph", "settings", "words"),
    [
        (READER, 'preset: "ppocr_rec"', "needs its dictionary"),
        (READER, 'preset: "ppocr_rec" labels: ["a", "b"]', "2 entries, but the output has 5"),
        (mirror(), 'preset: "ppocr_rec"', "[N, steps, classes]"),
        (mirror("N, 1, H, W"), "detect_text {}", "values from 0 to 1"),
    ],
    ids=["no dictionary", "short dictionary", "no steps", "no probabilities"],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, graph, settings, words):
    save_model(tmp_path / "m.onnx", graph, settings + " frames { mean: 0 std: 1 }")
    assert_refused(tmp_path / "m.onnx", words)


def test_paddleocrs_models_read_rendered_lines(tmp_path, backend):
    models = SHARED / "data/models"
    if not (models / "ppocr_rec_en.onnx").exists():
        pytest.skip(f"{models} has no text models")
    for name in ("ppocrv3_det.onnx", "ppocr_rec_en.onnx", "ppocr_rec_en.txt"):
        (tmp_path / name).symlink_to(models / name)
    (tmp_path / "ppocrv3_det.pbtxt").write_text('preset: "ppocr_det"')
    reading = 'preset: "ppocr_rec" label_filename: "ppocr_rec_en.txt"'
    (tmp_path / "ppocr_rec_en.pbtxt").write_text(reading)
    written = {(20, 24): "North", (300, 20): "2048", (40, 110): "The quick brown fox jumps over"}
    page = Image.new("RGB", (500, 180), "white")
    for place, text in written.items():
        spaced = text.replace(" ", "  ")  # This font's spaces are very narrow.
        ImageDraw.Draw(page).text(place, spaced, "black", ImageFont.load_default(28))
    with Server("--models", tmp_path) as server:
        client = server.connect()
        boxes = ask(client, "ppocrv3_det", np.asarray(page), backend=backend)["boxes"]
        lines = ask(
            client, "ppocr_rec_en", [page.crop(box) for box in boxes.tolist()], backend=backend
        )
    assert lines["text"] == list(written.values())
    assert lines["scores"].min() > 0.9
