"""Settings from the JSON files of transformers and timm."""

import json

import numpy as np
import pytest
from frame_calls import ask, assert_refused, check, mirror
from harness import Server, save_model, wait_until
from PIL import Image

BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
HALF = ([0.5] * 3, [0.5] * 3)
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
OPENAI = ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711])
RAW = ([0] * 3, [1] * 3)

MEANS = """(float[N, 3, H, W] x) => (float[N, 3] logits) {
  logits = ReduceMean<axes = [2, 3], keepdims = 0>(x)
}"""
CLASSIFIER = {
    "architectures": ["ViTForImageClassification"],
    "model_type": "vit",
    "id2label": {"2": "blue", "0": "red", "1": "grün"},
}
TIMM = {
    "architecture": "resnet18",
    "num_classes": 3,
    "label_names": ["red", "green", "blue"],
    "pretrained_cfg": {"input_size": [3, 32, 32], "crop_pct": 0.9, "interpolation": "bilinear"},
}
GREEN = np.full((8, 8, 3), (0, 255, 51), np.uint8)

# For a frame of 150x100: the fields, the size that it becomes, the crop, the filter and the levels.
PROCESSORS = {
    "ViTFeatureExtractor": ({"size": 40}, (40, 40), None, BILINEAR, HALF),
    "BitImageProcessor": (
        {"size": {"shortest_edge": 49}, "crop_size": {"height": 34, "width": 34}},
        (73, 49), (19, 7, 53, 41), BICUBIC, OPENAI),
    "ConvNextFeatureExtractor": ({"size": 28}, (48, 32), (10, 2, 38, 30), BICUBIC, HALF),
    "ConvNextImageProcessor": ({}, (384, 384), None, BICUBIC, HALF),
    "DeiTImageProcessor": ({"size": 40, "crop_size": 33}, (40, 40), (3, 3, 36, 36), BICUBIC, HALF),
    "DetrFeatureExtractor": ({"size": 60, "max_size": 80}, (80, 53), None, BILINEAR, IMAGENET),
    "DetrImageProcessor": (
        {"size": {"shortest_edge": 41, "longest_edge": 99}}, (61, 41), None, BILINEAR, IMAGENET),
    "DPTImageProcessor": (
        {"size": 70, "keep_aspect_ratio": True, "ensure_multiple_of": 14},
        (112, 70), None, BICUBIC, HALF),
    "RTDetrImageProcessorFast": (
        {"size": {"height": 24, "width": 40}}, (40, 24), None, BILINEAR, RAW),
}  # fmt: skip


def save(folder, graph=MEANS, settings=None, network="model.onnx", **files):
    save_model(folder / network, graph)
    if settings is not None:
        (folder / "config.pbtxt").write_text(settings)
    for name, fields in files.items():
        text = fields if isinstance(fields, str) else json.dumps(fields)
        (folder / f"{name}.json").write_text("\ufeff" + text + "\r\n")
    return folder / network


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, (fields, *_) in PROCESSORS.items():
        key = "feature_extractor_type" if "Feature" in name else "image_processor_type"
        save(folder / name, mirror(), preprocessor_config={key: name, **fields})
    files = {"config": CLASSIFIER, "preprocessor_config": {"size": 8}}
    save(folder / "bare", **files)
    save(folder / "hub", network="onnx/model.onnx", **files)
    save(folder / "versions", network="1/model.onnx", settings="version_policy { all {} }", **files)
    save(folder / "versions/2", config=CLASSIFIER | {"id2label": {"1": "lime", "2": "navy"}})
    own = 'labels: ["r", "g", "b"] frames { colour: BGR } classify { softmax: false }'
    save(folder / "own", settings=own, **files)
    save(folder / "preset", settings='preset: "imagenet" classify { softmax: false }', **files)
    files["config"] = CLASSIFIER | {"problem_type": "multi_label_classification"}
    save(folder / "tags", **files)
    save(folder / "timm", config=TIMM)
    with Server("--models", folder) as server:
        yield server.connect()


@pytest.mark.parametrize("name", PROCESSORS)
def test_frames_are_prepared_as_the_processor_does(models, rng, name):
    _, size, crop, resample, (mean, std) = PROCESSORS[name]
    frame = rng.integers(0, 256, (100, 150, 3), np.uint8)
    levels = np.asarray(Image.fromarray(frame).resize(size, resample).crop(crop))
    shown = ask(models, name, frame)["y"][0].transpose(1, 2, 0)
    np.testing.assert_allclose(shown, (levels / 255 - mean) / std, atol=1e-5)


@pytest.mark.parametrize("name", ["bare", "hub"])
def test_a_classifier_needs_no_settings(models, name):
    answer = ask(models, name, GREEN)
    assert answer["labels"] == ["grün", "blue", "red"]
    weights = np.exp([1, -0.6, -1])
    np.testing.assert_allclose(answer["scores"], weights / weights.sum(), atol=1e-5)


def test_a_versions_own_file_comes_first(models):
    assert ask(models, "versions", GREEN)["labels"] == ["lime", "navy", "0"]


def test_several_labels_are_scored_by_a_sigmoid(models):
    expected = 1 / (1 + np.exp([-1, 0.6, 1]))
    np.testing.assert_allclose(ask(models, "tags", GREEN)["scores"], expected, atol=1e-5)


def test_settings_win_field_by_field_and_a_preset_wholly(models):
    own = ask(models, "own", GREEN)
    assert own["labels"] == ["g", "r", "b"]
    np.testing.assert_allclose(own["scores"], [1, -0.6, -1], atol=1e-5)
    preset = ask(models, "preset", GREEN)
    assert preset["labels"][0] == "grün"
    assert preset["scores"][0] == pytest.approx((1 - 0.456) / 0.224, abs=1e-3)


def test_timm(models, tmp_path):
    answer = ask(models, "timm", GREEN)
    weights = np.exp((GREEN[0, 0] / 255 - IMAGENET[0]) / IMAGENET[1])
    assert answer["labels"] == ["green", "blue", "red"]
    np.testing.assert_allclose(answer["scores"], weights[[1, 2, 0]] / weights.sum(), atol=1e-5)
    headless = TIMM | {"num_classes": 1000, "num_features": 3, "label_names": None}
    report = check(save(tmp_path, config=headless))[1]
    assert "32x32, cropped to the centre, antialiased bilinear -> embed" in report


DETR = """(float[N, 3, H, W] x) => (float[N, 3, 4] logits, float[N, 3, 4] pred_boxes) {
  means = ReduceMean<axes = [2, 3], keepdims = 0>(x)
  axes = Constant<value_ints = [2]>()
  column = Unsqueeze(means, axes)
  logits = Concat<axis = 2>(column, column, column, column)
  pred_boxes = Sigmoid(logits)
}"""


@pytest.mark.parametrize(
    ("architecture", "graph", "words"),
    [
        ("Dinov2Model", MEANS, "-> embed"),
        ("SegformerForSemanticSegmentation", mirror(), "-> segment: a map of 3 classes"),
        ("DPTForDepthEstimation", mirror(), "-> dense"),
        ("VitPoseForPoseEstimation", mirror(), "by VITPOSE"),
        ("DetrForObjectDetection", DETR, "8x8, stretched, antialiased bilinear -> detect: DETR"),
        ("ViTForImageClassification", MEANS.replace("logits", "image_embeds"), "-> embed"),
        ("Swin2SRForImageSuperResolution", mirror(), "names no task"),
    ],
    ids=lambda value: value if value.isalnum() else "",
)
def test_the_architecture_gives_the_task(tmp_path, architecture, graph, words):
    config = CLASSIFIER | {"architectures": [architecture], "model_type": "detr"}
    processor = {"image_processor_type": "ViTImageProcessor", "size": 8}
    assert words in check(save(tmp_path, graph, config=config, preprocessor_config=processor))[1]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"preprocessor_config": {"resample": 1}}, "resample is 1"),
        ({"preprocessor_config": {"do_sharpen": True}}, "do_sharpen is true"),
        ({"preprocessor_config": {"image_processor_type": "SamImageProcessor"}}, "SamImage"),
        ({"preprocessor_config": {"size": {"longest_edge": 64}}}, "size is {longest_edge:64}"),
        ({"preprocessor_config": {"size": 1e30}}, "size is 1"),
        ({"preprocessor_config": {"size": 8, "do_center_crop": True}}, "cannot crop"),
        ({"preprocessor_config": {"image_mean": "half"}}, "must be a list of numbers"),
        ({"preprocessor_config": {}, "config": {"id2label": {"99999999": "x"}}}, "id2label"),
        ({"config": CLASSIFIER}, "preprocessor_config.json is not beside"),
        ({"config": {"pretrained_cfg": {"crop_mode": "border"}}}, "crop_mode is border"),
        ({"config": "[" * 100_000}, "config.json is not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_reproduced_leaves_only_tensors(tmp_path, files, words):
    loads, report = check(save(tmp_path, **files))
    assert loads
    assert "tensors only" in report
    assert words in report
    loads, report = check(save(tmp_path, settings="frames { fit: STRETCH } classify {}"))
    assert "-> classify" in report
    assert any(line.startswith("ignored") and words in line for line in report.splitlines())


def test_unknown_fields_and_another_size_are_reported(tmp_path):
    network = save(tmp_path, mirror("N, 3, 16, 24"), preprocessor_config={"gamma": 2.2})
    report = check(network)[1]
    assert "RGB 24x16" in report
    assert "gamma is 2.2" in report
    assert "the network takes only 24x16" in report


def test_a_damaged_file_is_refused(tmp_path):
    assert_refused(save(tmp_path, preprocessor_config='{"size": '), "is not a JSON object")


def test_files_in_a_shared_folder_are_nobodys(tmp_path):
    network = save(tmp_path, network="colours.onnx", config=TIMM)
    assert "-> classify" in check(network)[1]
    save(tmp_path, network="other.onnx")
    assert "may belong to another network" in check(network)[1]


def test_a_changed_file_reloads_the_model(tmp_path):
    save(tmp_path / "m", config=TIMM)
    with Server("--models", tmp_path) as server:
        client = server.connect()
        assert ask(client, "m", GREEN)["labels"][0] == "green"
        (tmp_path / "m/config.json").write_text(json.dumps(TIMM | {"label_names": list("xyz")}))
        wait_until(lambda: ask(client, "m", GREEN)["labels"][0] == "y")
