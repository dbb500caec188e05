"""PyTorch as a peer: with cuDNN alone, or through torch.compile."""

import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import networks
import numpy as np
import torch
import torch._inductor.config
from torch import Tensor, fx, nn
from torch.fx.experimental import optimization


class ConvRelu(nn.Module):
    """A convolution, perhaps an addition, and ReLU in one call of cuDNN."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        conv = self.conv
        if not x.is_cuda:
            return (conv(x) if residual is None else conv(x) + residual).relu()
        settings = (conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups)
        if residual is None:
            return torch.cudnn_convolution_relu(x, conv.weight, *settings)
        return torch.cudnn_convolution_add_relu(x, conv.weight, residual, 1, *settings)


def fused(module: nn.Module) -> nn.Module:
    """With batch normalisation folded, and cuDNN's fused calls where PyTorch has them."""
    traced: Any = optimization.fuse(module)

    def layer(node: fx.Node) -> Any:
        return traced.get_submodule(node.target) if node.op == "call_module" else None

    for relu in [node for node in traced.graph.nodes if isinstance(layer(node), nn.ReLU)]:
        source = relu.args[0]
        adds = source.target is operator.add and len(source.users) == 1
        node, *residual = source.args if adds else [source]
        conv = layer(node)
        if isinstance(conv, nn.Conv2d) and conv.groups == 1 and len(node.users) == 1:
            traced.add_submodule(f"fused_{node.name}", ConvRelu(conv))
            relu.target, relu.args = f"fused_{node.name}", (node.args[0], *residual)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced


def load(
    name: str, folder: Path, dtype: torch.dtype, device: str, fuse: bool
) -> tuple[Any, Tensor]:
    """The exported network and its input, both channels-last."""
    network = networks.find(name)
    module: Any = network.make().eval()
    module.load_state_dict(torch.load(folder / "weights.pt"))
    frames = torch.from_numpy(np.load(folder / "input.npy"))
    form: dict[str, Any] = {"device": device, "dtype": dtype, "memory_format": torch.channels_last}
    if fuse and network.ultralytics:
        module = module.fuse(verbose=False)
    elif fuse and not network.transformer:  # Those cannot be traced, and have little to fold.
        module = fused(module)
    return module.to(**form), frames.to(**form)


def prepare(
    name: str, folder: Path, precision: str, device: str, compiled: bool
) -> Callable[[int], Any]:
    """Returns a function that runs the network some times, waits, and gives the output."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    if not compiled:
        torch.backends.cudnn.benchmark_limit = 0  # Tries every engine, not just ten.
    torch.backends.cudnn.allow_tf32 = False
    dtype = torch.half if precision == "fp16" else torch.float
    network, x = load(name, folder, dtype, device, fuse=not compiled)
    if compiled:
        torch._inductor.config.freezing = True  # Treats the weights as constants.
        network = torch.compile(network)
    for _ in range(3):  # Compiles and tunes.
        network(x)
    if device == "cpu":
        return lambda times: [network(x) for _ in range(times)][-1]

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), torch.device(device):  # A graph cannot copy from the host.
        y = network(x)

    # The graph holds only addresses, so the default keeps their owners alive.
    def run(times: int, _owners: object = (network, x)) -> Tensor:
        for _ in range(times):
            graph.replay()
        torch.cuda.synchronize()
        return y

    return run
