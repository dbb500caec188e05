"""The networks that convlane is checked and timed on, as seeded PyTorch modules.

`build(name)` gives the module that export.py writes, so a peer can run the same weights.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.SiLU(),
    )


def dense(inputs: int, outputs: int, stride: int) -> nn.Module:
    return conv(inputs, outputs, 3, stride)


def separable(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(conv(inputs, inputs, 3, stride, inputs), conv(inputs, outputs))


Spatial = Callable[[int, int, int], nn.Module]  # `dense` or `separable`.


class Focus(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1)


class Csp(nn.Module):
    """Half of the channels go through the bottlenecks, and half around them."""

    def __init__(self, inputs: int, outputs: int, count: int, spatial: Spatial, add: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.through = conv(inputs, half)
        self.around = conv(inputs, half)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(conv(half, half), spatial(half, half, 1)) for _ in range(count)
        )
        self.join = conv(outputs, outputs)
        self.add = add

    def forward(self, x: Tensor) -> Any:
        through, around = self.through(x), self.around(x)
        for bottleneck in self.bottlenecks:
            through = bottleneck(through) + through if self.add else bottleneck(through)
        return self.join(torch.cat([through, around], 1))


class PyramidPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x] + [functional.max_pool2d(x, k, 1, k // 2) for k in (5, 9, 13)], 1)


class YoloxHead(nn.Module):
    """One level's [N, 85, cells]: the box, not decoded, then objectness and class scores."""

    def __init__(self, inputs: int, width: int, spatial: Spatial) -> None:
        super().__init__()
        self.stem = conv(inputs, width)
        self.class_tower = nn.Sequential(spatial(width, width, 1), spatial(width, width, 1))
        self.box_tower = nn.Sequential(spatial(width, width, 1), spatial(width, width, 1))
        self.box = nn.Conv2d(width, 4, 1)
        self.objectness = nn.Conv2d(width, 1, 1)
        self.classes = nn.Conv2d(width, 80, 1)
        for scores in (self.objectness, self.classes):
            assert scores.bias is not None
            nn.init.constant_(scores.bias, -2.5)  # As in a photo, most cells are background.

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        classes, boxes = self.class_tower(x), self.box_tower(x)
        parts = [self.box(boxes), self.objectness(boxes).sigmoid(), self.classes(classes).sigmoid()]
        return torch.cat(parts, 1).flatten(2)


class Yolox(nn.Module):
    def __init__(self, depth: int, width: int, spatial: Spatial = dense) -> None:
        super().__init__()
        c2, c3, c4, c5 = 2 * width, 4 * width, 8 * width, 16 * width

        def stage(inputs: int, count: int) -> nn.Module:
            outputs = 2 * inputs
            return nn.Sequential(
                spatial(inputs, outputs, 2), Csp(outputs, outputs, count, spatial, add=True)
            )

        def merge(inputs: int, outputs: int) -> nn.Module:
            return Csp(inputs, outputs, depth, spatial, add=False)

        self.stage3 = nn.Sequential(
            Focus(), conv(12, width, 3), stage(width, depth), stage(c2, 3 * depth)
        )
        self.stage4 = stage(c3, 3 * depth)
        self.stage5 = nn.Sequential(
            spatial(c4, c5, 2), conv(c5, c4), PyramidPool(), conv(4 * c4, c5), merge(c5, c5)
        )
        self.up = nn.Upsample(scale_factor=2)
        self.narrow5 = conv(c5, c4)
        self.narrow4 = nn.Sequential(merge(c5, c4), conv(c4, c3))
        self.merge3, self.merge4, self.merge5 = merge(c4, c3), merge(c4, c4), merge(c5, c5)
        self.down3, self.down4 = spatial(c3, c3, 2), spatial(c4, c4, 2)
        self.heads = nn.ModuleList(YoloxHead(inputs, c3, spatial) for inputs in (c3, c4, c5))

    def forward(self, x: Tensor) -> Tensor:
        c3 = self.stage3(x)
        c4 = self.stage4(c3)
        top5 = self.narrow5(self.stage5(c4))
        top4 = self.narrow4(torch.cat([self.up(top5), c4], 1))
        p3 = self.merge3(torch.cat([self.up(top4), c3], 1))
        p4 = self.merge4(torch.cat([self.down3(p3), top4], 1))
        p5 = self.merge5(torch.cat([self.down4(p4), top5], 1))
        levels = [head(p) for head, p in zip(self.heads, (p3, p4, p5), strict=True)]
        return torch.cat(levels, 2).permute(0, 2, 1)


class UNet(nn.Module):
    """Four levels of two convolutions each. Both sides of the input are multiples of 16."""

    def __init__(self, width: int = 32, classes: int = 2) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            layers: list[nn.Module] = []
            for channels in (inputs, outputs):
                layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False)]
                layers += [nn.BatchNorm2d(outputs), nn.ReLU()]
            return nn.Sequential(*layers)

        widths = [width << level for level in range(4)]
        self.first = block(3, width)
        self.downs = nn.ModuleList(nn.Sequential(nn.MaxPool2d(2), block(w, 2 * w)) for w in widths)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in reversed(widths))
        self.merges = nn.ModuleList(block(2 * w, w) for w in reversed(widths))
        self.last = nn.Conv2d(width, classes, 1)

    def forward(self, x: Tensor) -> Any:
        x = self.first(x)
        skips = []
        for down in self.downs:
            skips.append(x)
            x = down(x)
        for up, merge in zip(self.ups, self.merges, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.last(x)


# These libraries are imported on use, so that each network needs only its own.


def from_torchvision(name: str, **options: Any) -> Any:
    import torchvision

    return torchvision.models.get_model(name, **options)


def from_timm(name: str, pretrained: bool = False) -> Any:
    import timm

    return timm.create_model(name, pretrained=pretrained, exportable=True)


def ultralytics_model(name: str) -> Any:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    import ultralytics

    kind = ultralytics.RTDETR if name.startswith("rtdetr") else ultralytics.YOLO
    return kind(f"{name}.yaml")


def from_ultralytics(name: str) -> Any:
    module = ultralytics_model(name).model
    module.model[-1].export = True  # The head then returns one tensor, as in an export.
    return module


class OneOutput(nn.Module):
    """A network of transformers, which returns a record of its outputs."""

    def __init__(self, architecture: str, output: str, **config: Any) -> None:
        import transformers

        super().__init__()
        kind = getattr(transformers, architecture)
        self.network, self.output = kind(kind.config_class(**config)), output

    def forward(self, x: Tensor) -> Any:
        return self.network(x)[self.output]


@dataclass(frozen=True)
class Network:
    make: Callable[[], nn.Module]
    size: tuple[int, int] = (224, 224)  # Height, width.
    white: float = 1.0  # The input's largest value.
    trained: bool = False
    ultralytics: bool = False  # Written by that library's own exporter, with its metadata.
    transformer: bool = False  # It has attention, and may take only its own size.
    ranks: bool = False  # Its rows are in the order of their scores, so near ties may swap.


def timm_transformer(name: str, side: int = 224) -> Network:
    return Network(lambda: from_timm(name), (side, side), transformer=True)


def ultralytics_network(name: str, **traits: Any) -> Network:
    return Network(lambda: from_ultralytics(name), (640, 640), ultralytics=True, **traits)


NETWORKS = {
    "yolox-s": Network(lambda: Yolox(1, 32), (640, 640), white=255),
    "yolox-l": Network(lambda: Yolox(3, 64), (640, 640), white=255),
    "yolox-nano": Network(lambda: Yolox(1, 16, separable), (416, 416), white=255),
    "resnet50": Network(lambda: from_torchvision("resnet50")),
    "resnet50-trained": Network(lambda: from_timm("resnet50.a1_in1k", True), trained=True),
    "resnet18": Network(lambda: from_torchvision("resnet18"), (720, 1280)),
    "mobilenet-v2": Network(lambda: from_torchvision("mobilenet_v2")),
    "mobilenet-v3": Network(lambda: from_torchvision("mobilenet_v3_large")),
    "efficientnet-b0": Network(lambda: from_torchvision("efficientnet_b0")),
    "regnet": Network(lambda: from_torchvision("regnet_y_800mf")),
    "convnext-t": Network(lambda: from_torchvision("convnext_tiny")),
    "unet": Network(UNet, (256, 256)),
    "vit-b": timm_transformer("vit_base_patch16_224"),
    "clip-vit-l": timm_transformer("vit_large_patch14_clip_224"),
    "dinov2-s": timm_transformer("vit_small_patch14_dinov2", 518),
    "swin-t": timm_transformer("swin_tiny_patch4_window7_224"),
    "depth-anything-s": Network(
        lambda: OneOutput("DepthAnythingForDepthEstimation", "predicted_depth"),
        (518, 518),
        transformer=True,
    ),
    "segformer-b0": Network(
        lambda: OneOutput("SegformerForSemanticSegmentation", "logits", num_labels=150),
        (512, 512),
        transformer=True,
    ),
    "yolov8n": ultralytics_network("yolov8n"),
    "yolo11n": ultralytics_network("yolo11n", transformer=True),
    "yolo11n-pose": ultralytics_network("yolo11n-pose", transformer=True),
    "yolo12n": ultralytics_network("yolo12n", transformer=True),
    "yolo26n": ultralytics_network("yolo26n", transformer=True, ranks=True),
    "yolo26s": ultralytics_network("yolo26s", transformer=True, ranks=True),
    "rtdetr-l": ultralytics_network("rtdetr-l", transformer=True, ranks=True),
}


def find(name: str) -> Network:
    """One of NETWORKS, or any `timm:NAME` or `torchvision:NAME`."""
    library, _, model = name.partition(":")
    if library == "timm":
        return Network(lambda: from_timm(model))
    if library == "torchvision":
        import torchvision

        # Segmenters would otherwise download their backbone's weights.
        classifier = model in torchvision.models.list_models(torchvision.models)
        options = {} if classifier else {"weights_backbone": None}
        return Network(lambda: from_torchvision(model, **options))
    if name not in NETWORKS:
        raise ValueError(f"there is no network {name!r}; there are {', '.join(NETWORKS)}")
    return NETWORKS[name]


def frames(network: Network, batch: int, size: tuple[int, int], seed: int = 1) -> Tensor:
    """Seeded [N, 3, H, W] noise with detail at every scale: pooling averages white noise away."""
    generator = torch.Generator().manual_seed(seed)
    octaves = [
        functional.interpolate(
            torch.randn(batch, 3, cells, cells, generator=generator), size, mode="bilinear"
        )
        for cells in (1, 4, 16, 64, 256)
    ]
    return torch.stack(octaves).sum(0).sigmoid() * network.white


def calibrate(module: nn.Module, sample: Tensor) -> None:
    """Gives every layer random weights under which `sample` keeps a variance near 1.

    With the libraries' initial weights the signal dies out, and the output is the biases.
    """

    def fit_layer(layer: Any, _inputs: Any, output: Tensor) -> Tensor:
        channels = [-1] if isinstance(layer, nn.Linear) else [-1] + [1] * (output.dim() - 2)
        bias = 0 if layer.bias is None else layer.bias.view(channels)
        scale = (output - bias).square().mean().rsqrt()
        layer.weight *= scale
        result: Tensor = (output - bias) * scale + bias
        return result

    def fit_norm(norm: Any, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), 1)
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance + 0.1 * variance.mean())

    hooks = []
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            if not layer.weight.requires_grad:  # A fixed table, as in YOLO's box decoding.
                continue
            layer.weight.normal_()
            if layer.bias is not None:
                layer.bias += 0.1 * torch.randn_like(layer.bias)
            hooks.append(layer.register_forward_hook(fit_layer))
        elif isinstance(layer, nn.BatchNorm2d) and layer.affine:
            # Centred on 0, each activation would multiply rounding errors by about 1.2, and a
            # deep network would be chaotic as no trained one is.
            layer.weight.uniform_(0.4, 0.7)
            layer.bias.normal_(0.6, 0.2)
            hooks.append(layer.register_forward_pre_hook(fit_norm))
    for name, parameter in module.named_parameters():
        if name.endswith(("layer_scale", "gamma")):  # These start near 0, which hides their block.
            parameter.uniform_(0.2, 0.4)
    module(sample)
    for hook in hooks:
        hook.remove()


def build(name: str) -> nn.Module:
    """The network in evaluation mode, on the CPU, with the same weights each time."""
    network = find(name)
    torch.manual_seed(0)
    module = network.make().eval()
    if not network.trained:
        size = network.size if network.transformer else (224, 224)
        with torch.no_grad():
            calibrate(module, frames(network, 2, size, seed=0))
    return module
