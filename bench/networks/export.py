#!/usr/bin/env python3
"""Exports seeded networks to ONNX, with ONNX Runtime's outputs, in ONNX's backend-test layout.

Writes FOLDER/NAME/model.onnx and FOLDER/NAME/test_data_set_0/{input,output}_N.pb.
Needs the packages in bench/networks/requirements.txt.
"""

import argparse
from pathlib import Path

import networks
import onnx
import onnxruntime
import torch


def export_torch(
    module: torch.nn.Module, x: torch.Tensor, path: Path, args: argparse.Namespace
) -> None:
    axes = {0: "batch"} if args.dynamic else {}
    if args.dynamic == "all":
        axes |= {2: "height", 3: "width"}
    dynamo = args.exporter == "dynamo"
    if dynamo and axes:
        x = torch.cat([x, x])  # This exporter takes a size of 1 as fixed.
    torch.onnx.export(
        module,
        (x,),
        path,
        input_names=["images"],
        output_names=["output"],
        opset_version=args.opset,
        dynamo=dynamo,
        dynamic_axes={"images": axes, "output": {0: "batch"}} if axes and not dynamo else None,
        dynamic_shapes=(axes,) if axes and dynamo else None,
        verbose=False,
    )


def export_ultralytics(
    name: str, module: torch.nn.Module, x: torch.Tensor, path: Path, args: argparse.Namespace
) -> None:
    model = networks.ultralytics_model(name)
    model.model.load_state_dict(module.state_dict())
    model.model.pt_path = str(path.with_suffix(".pt"))  # The export lands beside this.
    model.export(
        format="onnx",
        imgsz=list(x.shape[2:]),
        batch=len(x),
        dynamic=bool(args.dynamic),
        opset=args.opset,
        simplify=False,
        nms=False,
    )


def export(
    name: str, module: torch.nn.Module, x: torch.Tensor, path: Path, args: argparse.Namespace
) -> None:
    if networks.find(name).ultralytics:
        export_ultralytics(name, module, x, path, args)
    else:
        export_torch(module, x, path, args)


def write_expected(path: Path, x: torch.Tensor, other: torch.Tensor) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    folder = path.with_name("test_data_set_0")
    folder.mkdir(exist_ok=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(x.numpy()), folder / "input_0.pb")
    outputs, others = (session.run(None, {"images": each.numpy()}) for each in (x, other))
    # Otherwise a network that was computed wrongly could still match.
    if not abs(outputs[0] - others[0]).max() > 0.02 * abs(outputs[0]).max():
        raise SystemExit(f"{path}: the output hardly depends on the input")
    for index, output in enumerate(outputs):
        onnx.save_tensor(onnx.numpy_helper.from_array(output), folder / f"output_{index}.pb")


def parse_size(text: str) -> tuple[int, int]:
    height, width = text.split("x")
    return int(height), int(width)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "names",
        nargs="*",
        default=list(networks.NETWORKS),
        help=f"timm:NAME, torchvision:NAME or {', '.join(networks.NETWORKS)}; default: all",
    )
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--size", type=parse_size, metavar="HxW", help="default: the network's")
    parser.add_argument("--dynamic", choices=["batch", "all"], help="axes to leave open")
    parser.add_argument("--exporter", choices=["torchscript", "dynamo"], default="torchscript")
    parser.add_argument("--opset", type=int, help="default: the exporter's")
    parser.add_argument("--no-expected", action="store_true", help="write only the model")
    args = parser.parse_intermixed_args()

    for name in args.names:
        network = networks.find(name)
        module = networks.build(name)
        size = args.size or network.size
        x = networks.frames(network, args.batch, size)
        path = args.folder / name.replace(":", "-") / "model.onnx"
        path.parent.mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            export(name, module, x, path, args)
        if not args.no_expected:
            write_expected(path, x, networks.frames(network, args.batch, size, seed=2))
        print(path, flush=True)


if __name__ == "__main__":
    main()
