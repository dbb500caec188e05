"""The soak's model folder: small networks whose answers NumPy can give."""

import shutil

import numpy as np
import onnx
from harness import SHARED, save_model

THUMBNAIL_SIDE = 32
EDGE_WEIGHTS = np.random.default_rng(0).normal(size=(4, 3, 3, 3)).astype(np.float32)
SCALER = "(float[N, 8] x) => (float[N, 8] y) { y = Mul(x, factor) }"


def write_all(folder, with_detector):
    any_size = "(float[N, 3, H, W] x) => (float[N, C, H, W] y)"
    edges = "{ c = Conv<pads = [1, 1, 1, 1]>(x, w) y = Relu(c) }"
    save_model(folder / "edges.onnx", any_size + edges, w=EDGE_WEIGHTS)
    picture = "frames {} image {}"
    save_model(folder / "negative.onnx", any_size + "{ y = Sub(white, x) }", picture, white=255)
    small = f"float[N, 3, {THUMBNAIL_SIDE}, {THUMBNAIL_SIDE}]"
    save_model(folder / "thumbnail.onnx", f"({small} x) => ({small} y) {{ y = Relu(x) }}", picture)
    save_model(folder / "guest.onnx", SCALER, factor=[-1])
    write_edition(folder, 1)
    if with_detector:
        shutil.copy(SHARED / "data/models/yolox_nano.onnx", folder / "detector.onnx")
        (folder / "detector.pbtxt").write_text('preset: "yolox" detect { score_threshold: 0.1 }')


def write_edition(folder, number):
    """Swaps in the model "edition", whose version, external weights and labels all say `number`."""
    edition = folder / f".edition-{number}"
    file = edition / f"{number}/model.onnx"
    save_model(file, SCALER, factor=[number])
    onnx.save(onnx.load(file), file, save_as_external_data=True, size_threshold=0)
    (edition / f"labels-{number}.txt").write_text(f"{number}\n" * 8)
    (edition / "config.pbtxt").write_text(f'label_filename: "labels-{number}.txt"')
    (folder / ".link").symlink_to(edition.name)
    (folder / ".link").replace(folder / "edition")
    shutil.rmtree(folder / f".edition-{number - 2}", ignore_errors=True)
