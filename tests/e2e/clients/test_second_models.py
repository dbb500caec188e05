"""`then`: a second model on each object, beside what it answers for crops that a client makes."""

import io
import subprocess
import threading

import numpy as np
import pytest
import tritonclient.grpc as triton
from harness import SHARED, Server, program, wait_until
from PIL import Image, ImageDraw, ImageFont
from pipeline_models import link_shared, save_means, save_mirror, save_spots, spotted

# In a frame that is 8 and 4 times the detector's input.
BOXES = {"red": (16, 8, 96, 60), "green": (200, 100, 512, 256), "blue": (304, 20, 320, 24)}
ARCFACE = [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655]]
ARCFACE += [[70.7299, 92.2041]]


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_mirror(folder / "mirror.onnx")
    save_mirror(folder / "map.onnx", "frames { fit: LETTERBOX_CENTRED } segment {}")
    save_mirror(folder / "peaks.onnx", 'preset: "mmpose"', width=48, height=64)
    save_mirror(folder / "tiled.onnx", "image {} tiles { size: 16 overlap: 0.6 }")
    save_means(folder / "means.onnx")
    save_means(folder / "ranks.onnx", "classify { top_k: 2 }")
    for name, then in {
        "plain": "",
        "shown": 'then { model: "mirror" }',
        "posed": 'then { model: "peaks" }',
        "fine": 'then { model: "tiled" }',
        "mapped": 'then { model: "map" }',
        "both": 'then { model: "means" classes: ["red", "2"] margin: 0.25 }'
        'then { model: "ranks" min_size: 10 max_objects: 1 }',
        "nested": 'then { model: "shown" classes: "green" }',
    }.items():
        save_spots(folder / f"{name}.onnx", then)
    with Server("--models", folder) as server:
        yield server


def crop(frame, box):
    x1, y1, x2, y2 = np.rint(box).astype(int).clip(0)
    return frame[y1:y2, x1:x2]


@pytest.mark.parametrize("kind", ["rgb", "bgr", "deep", "png"])
def test_each_object_is_cut_from_the_frame_at_its_full_resolution(predict, rng, kind):
    frame = spotted(rng, 512, 256, **BOXES)
    sent, more = frame, {}
    if kind == "bgr":
        frame = sent = frame[..., ::-1]
        more = {"format": "bgr"}
    elif kind == "deep":
        frame = sent = frame.astype(np.uint16) * 257
    elif kind == "png":
        Image.fromarray(frame).save(file := io.BytesIO(), "PNG")
        sent = file.getvalue()
    found = predict("shown", sent, **more)
    assert {each.label: each.box for each in found} == BOXES
    for each in found:
        alone = predict("mirror", crop(frame, each.box), **more)
        np.testing.assert_array_equal(each.then["mirror"].pixels, alone.pixels)


def test_settings_choose_the_objects_and_a_cut_list_is_flagged(predict, rng):
    frame = spotted(rng, 512, 256, **BOXES)
    red, green, blue = found = predict("both", frame)
    assert [sorted(each.then) for each in found] == [["means", "ranks"], [], ["means"]]
    assert found.cut == ["ranks"]
    # The margin ends at the frame's edge.
    for each, box in [(red, (0, 0, 116, 73)), (blue, (300, 19, 324, 25))]:
        alone = predict("means", crop(frame, box))
        np.testing.assert_allclose(each.then["means"].embedding, alone.embedding, atol=1e-6)
    assert red.then["ranks"].labels == predict("ranks", crop(frame, red.box)).labels
    # Blue is too small, so nothing is left out.
    assert predict("both", frame, classes="green,blue").cut == []


def test_an_object_that_needs_too_many_tiles_is_left_out_and_flagged(predict, rng):
    found = predict("fine", spotted(rng, 512, 256, **BOXES))
    assert [len(each.then) for each in found] == [1, 0, 1] and found.cut == ["tiled"]


def test_a_second_model_may_have_its_own(predict, rng):
    frame = spotted(rng, 512, 256, green=(128, 64, 384, 192), blue=(160, 80, 224, 120))
    green, blue = predict("nested", frame)
    assert blue.then == {}
    inner = green.then["shown"]
    assert [each.box for each in inner] == [green.box, blue.box]
    alone = predict("mirror", crop(frame, blue.box))
    np.testing.assert_array_equal(inner[1].then["mirror"].pixels, alone.pixels)


def test_maps_of_objects_keep_their_own_sizes_and_lie_in_the_frame(predict, rng):
    frame = spotted(rng, 512, 256, **BOXES)
    for each in predict("mapped", frame):
        alone = predict("map", crop(frame, each.box))
        np.testing.assert_array_equal(each.then["map"].classes, alone.classes)
        moved = np.add(alone.region, each.box[:2] * 2)
        np.testing.assert_allclose(each.then["map"].region, moved, atol=1e-3)


def test_a_pose_model_sees_the_frame_around_a_widened_box(predict):
    frame = np.zeros((256, 512, 3), np.uint8)
    frame[100:120, 200:296, 0] = 250
    # Too dim to be objects. One lies above the box, and one in the margin at its side.
    y, x = np.mgrid[:256, :512]
    for channel, (at_x, at_y) in [(1, (230, 50)), (2, (301, 150))]:
        frame[..., channel] = 120 * np.exp(-((x - at_x) ** 2 + (y - at_y) ** 2) / 50)
    [found] = predict("posed", frame)
    # A cell of the heat map is 2.5 pixels.
    np.testing.assert_allclose(
        found.then["peaks"].keypoints[1:, :2], [[230, 50], [301, 150]], atol=1
    )


@pytest.mark.parametrize("model", ["both", "nested", "mapped"])
def test_no_objects_is_an_ordinary_answer(predict, rng, model):
    found = predict(model, spotted(rng, 100, 50))
    assert len(found) == 0 and found.cut == []


def test_tritons_client_gets_ordinary_outputs(serving, rng):
    frames = np.stack([spotted(rng, 512, 256), spotted(rng, 512, 256, **BOXES)])
    with triton.InferenceServerClient(serving.address) as client:
        described = client.get_model_metadata("both.frames").outputs
        for frame, objects in zip(frames, [[], [0, 2]], strict=True):
            given = triton.InferInput("frame", frame.shape, "UINT8").set_data_from_numpy(frame)
            reply = client.infer("both", [given])
            outputs = reply.get_response().outputs
            assert [(o.name, o.datatype, len(o.shape)) for o in outputs] == [
                (o.name, o.datatype, len(o.shape)) for o in described
            ]
            assert reply.as_numpy("then/means/objects").tolist() == objects
            assert outputs[8].name == "then/means/embedding"
            assert outputs[8].shape == [len(objects), 3]
        wanted = [triton.InferRequestedOutput("then/ranks/cut")]
        [only] = client.infer("both", [given], outputs=wanted).get_response().outputs
        assert only.name == "then/ranks/cut"


def test_a_stream_that_drops_stale_frames_still_finishes_some(serving, client_of, rng):
    frame = spotted(rng, 512, 256, **BOXES)
    replies = list(client_of(serving).predict_stream("nested", [frame] * 60, newest_wins=True))
    assert all(reply.error is None for reply in replies) and replies[-1].result is not None


@pytest.mark.parametrize(
    ("then", "reason"),
    [
        ('model: "mean"', "then 'mean': the folder has no such model (did you mean 'means'?)"),
        ('model: "first"', "the models form a cycle: first -> first"),
        ('model: "back"', "the models form a cycle: first -> back -> first"),
        ('model: "bare"', "then 'bare': that model takes no frames"),
        ('model: "means" classes: "gren"', "did you mean 'green'"),
        ('model: "means" align: KEYPOINTS', "the first model gives none"),
        ('model: "means" align: CORNERS', "no oriented boxes"),
        ('model: "means" margin: nan', "margin is nan"),
        ('model: "means" max_objects: 2000', "max_objects is 2000"),
        ('model: "means" } then { model: "means"', "named twice"),
        ('model: "rare"', "only the first model's objects have them"),
        ('model: "open"', "would have another size for each object"),
        ('model: "a"', "at most 4 models in a row"),
    ],
)
def test_a_pipeline_that_cannot_run_is_refused_at_load(tmp_path, then, reason):
    save_means(tmp_path / "means.onnx")
    save_means(tmp_path / "bare.onnx", "")
    save_mirror(tmp_path / "open.onnx", "frames {}", width="W", height="H")
    save_spots(tmp_path / "rare.onnx", 'then { model: "means" every: 5 }')
    for name, second in {"back": "first", "a": "b", "b": "c", "c": "means"}.items():
        save_spots(tmp_path / f"{name}.onnx", f'then {{ model: "{second}" }}')
    save_spots(tmp_path / "first.onnx", f"then {{ {then} }}")
    with Server("--models", tmp_path) as server:
        index = {model.name: model for model in server.connect().ask("RepositoryIndex").models}
        assert index["first"].state == "UNAVAILABLE" and reason in index["first"].reason
        assert reason in server.log()
        assert index["a"].state == "READY"


def test_check_loads_the_second_models_too(tmp_path):
    save_spots(tmp_path / "first.onnx", 'then { model: "means" }')
    check = [program("convlane-server"), "--check", tmp_path / "first.onnx"]
    missing = subprocess.run(check, capture_output=True, text=True)
    assert missing.returncode != 0 and "then 'means'" in missing.stdout + missing.stderr
    save_means(tmp_path / "means.onnx")
    assert "then     means: " in subprocess.check_output(check, text=True)


def test_a_pipeline_follows_its_models_and_a_request_sees_one_version(tmp_path, client_of, rng):
    save_spots(tmp_path / "inner.onnx", 'then { model: "means" }')
    save_spots(tmp_path / "first.onnx", 'then { model: "means" } then { model: "inner" }')
    frame = spotted(rng, 512, 256, **BOXES)
    with Server("--models", tmp_path) as server:
        client = client_of(server)
        state = lambda: next(model for model in client.models() if model.name == "first")  # noqa: E731
        assert state().state == "UNAVAILABLE"
        save_means(tmp_path / "means.onnx")
        wait_until(lambda: state().state == "READY")

        def signs():
            found = client.predict("first", frame)
            objects = [*found, *(inner for each in found for inner in each.then["inner"])]
            [sign] = {np.sign(each.then["means"].embedding[0]) for each in objects}
            return sign

        assert signs() == 1
        threading.Timer(0.1, save_means, [tmp_path / "means.onnx"], {"gain": -1}).start()
        wait_until(lambda: signs() == -1)

        save_spots(tmp_path / "first.onnx", 'then { model: "gone" }')
        wait_until(lambda: "'gone'" in state().reason)
        assert signs() == -1
        (tmp_path / "means.onnx").unlink()
        wait_until(lambda: state().state == "UNAVAILABLE")


def test_faces_are_aligned_by_their_keypoints(tmp_path, client_of, backend):
    settings = 'preset: "yunet" then { model: "mirror" align: KEYPOINTS }'
    link_shared(tmp_path, "faces", "yunet_n_320.onnx", settings)
    save_mirror(tmp_path / "mirror.onnx", width=112, height=112)
    photo = Image.open(SHARED / "data/photos/astronaut.png").convert("RGB").rotate(20)
    with Server("--models", tmp_path, "--backend", backend) as server:
        [face] = client_of(server).predict("faces", photo, score_threshold=0.6)
    # The similarity transform by least squares, and its inverse for Pillow, whose pixels' centres
    # lie at halves.
    x, y = face.keypoints.T
    one, zero = np.ones(5), np.zeros(5)
    terms = np.vstack([np.stack([x, -y, one, zero], 1), np.stack([y, x, zero, one], 1)])
    a, b, dx, dy = np.linalg.lstsq(terms, np.transpose(ARCFACE).ravel())[0]
    back = np.linalg.inv([[a, -b, dx], [b, a, dy], [0, 0, 1]])[:2]
    back[:, 2] += 0.5 - back[:, :2].sum(1) / 2
    expected = photo.transform((112, 112), Image.Transform.AFFINE, back.ravel(), Image.BILINEAR)
    assert abs(np.arctan2(b, a)) > 0.1
    assert np.abs(face.then["mirror"].pixels.astype(int) - np.asarray(expected)).max() <= 1


def test_text_is_found_and_read_in_one_call(tmp_path, client_of, backend):
    link_shared(tmp_path, "ocr", "ppocrv3_det.onnx", 'preset: "ppocr_det" then { model: "rec" }')
    reader = 'preset: "ppocr_rec" label_filename: "rec.txt"'
    link_shared(tmp_path, "rec", "ppocr_rec_en.onnx", reader)
    (tmp_path / "rec.txt").symlink_to(SHARED / "data/models/ppocr_rec_en.txt")
    lines = ["Platform 4 departures", "Harbour", "Number 2738 leaves at seven"]
    page = Image.new("RGB", (560, 400), "white")
    for row, line in enumerate(lines):
        ImageDraw.Draw(page).text((60, 110 + 70 * row), line, "black", ImageFont.load_default(30))
    with Server("--models", tmp_path, "--backend", backend) as server:
        for angle in [0, 14, -90]:
            turned = page.rotate(angle, Image.BICUBIC, expand=True, fillcolor="white")
            found = client_of(server).predict("ocr", turned)
            # This recogniser misses some of this font's narrow spaces, under PaddleOCR too.
            read = [each.then["rec"].text.replace(" ", "") for each in found]
            assert sorted(read) == sorted(line.replace(" ", "") for line in lines), angle
        tiled = client_of(server).predict("ocr", page, tile=256)
        assert [each.then["rec"].text[:6] for each in tiled] == [line[:6] for line in lines]
