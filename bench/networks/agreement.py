#!/usr/bin/env python3
"""Counts the photos on which a server gives a trained timm classifier's own top class.

Exports each network into MODELS, with the settings that stand for its transform, and waits for a
server that watches that folder to load it. Each photo is sent as its file, and again enlarged to a
shorter side of 1080 and given fine noise, which a resize without antialiasing lets through.
Needs the packages in bench/networks/requirements.txt, and the Python client.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import convlane
import numpy as np
import timm
import torch
from PIL import Image

FITS = {"center": "CENTRE_CROP", "squash": "STRETCH_AND_CROP"}
NOISE_LEVELS = 20


def settings_for(config: dict[str, Any]) -> str:
    mean, std = ([255 * value for value in config[key]] for key in ("mean", "std"))
    return (
        f'preset: "imagenet" frames {{ fit: {FITS[config["crop_mode"]]} '
        f"interpolation: {config['interpolation'].upper()} crop_fraction: {config['crop_pct']} "
        f"mean: {mean} std: {std} }}\n"
    )


def enlarged(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    width, height = (side * 1080 // min(photo.size) for side in photo.size)
    pixels = np.asarray(photo.resize((width, height), Image.Resampling.BICUBIC))
    noise = rng.integers(-NOISE_LEVELS, NOISE_LEVELS + 1, pixels.shape, np.int16)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def compare(name: str, args: argparse.Namespace, client: convlane.Client) -> None:
    network = timm.create_model(name, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(network)
    transform = timm.data.create_transform(**config)
    served = name.replace(".", "_")
    (args.models / f"{served}.pbtxt").write_text(settings_for(config))
    example = (torch.zeros(1, *config["input_size"]),)
    torch.onnx.export(network, example, args.models / f"{served}.onnx", dynamo=False)
    while not (found := [model for model in client.models() if model.name == served]):
        time.sleep(1)
    print(f"{name}: {found[0].state} {found[0].reason}")

    rng = np.random.default_rng(0)
    errors: dict[str, list[float]] = {"as they are": [], "enlarged, with noise": []}
    agreed = dict.fromkeys(errors, 0)
    for file in sorted(args.photos.iterdir()):
        photo = Image.open(file).convert("RGB")
        large = enlarged(photo, rng)
        cases = zip(errors, (photo, large), (file.read_bytes(), np.asarray(large)), strict=True)
        for kind, picture, frame in cases:
            with torch.inference_mode():
                expected = network(transform(picture)[None])[0].softmax(0).numpy()
            answer = client.predict(served, frame)
            assert isinstance(answer, convlane.Classes)
            agreed[kind] += answer.classes[0] == expected.argmax()
            errors[kind].append(np.abs(answer.scores - expected[answer.classes]).max())
    for kind, differences in errors.items():
        print(
            f"  {kind}: {agreed[kind]} of {len(differences)}, scores within {max(differences):.1e}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the server's model folder")
    parser.add_argument("photos", type=Path, help="a folder of photos")
    parser.add_argument("names", nargs="+", help="such as resnet18.a1_in1k")
    parser.add_argument("--server", default="localhost:8001")
    args = parser.parse_args()
    with convlane.Client(args.server) as client:
        for name in args.names:
            compare(name, args, client)


if __name__ == "__main__":
    main()
