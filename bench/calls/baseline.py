"""A YOLOX server as one would write it well in Python, for measure.py to compare with.

It answers the Open Inference Protocol's ModelInfer for one frame, of pixels or a JPEG, with boxes.
It batches the frames that wait, and several processes may share its port, each with its own GIL.
"""

import argparse
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import grpc
import numpy as np
import torch
import torchvision
from tritonclient.grpc import service_pb2 as pb

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "networks"))
import networks  # noqa: E402

# Those of the preset "yolox".
SCORE_THRESHOLD = 0.3
IOU_THRESHOLD = 0.45
PADDING = 114
CLASSES = 80

Detections = np.ndarray  # A row of x1, y1, x2, y2, score and class for each.


class Candidates(torch.nn.Module):
    """From UINT8 RGB frames of [N, H, W, 3] to a row of Detections for each cell."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.network = networks.build(name)
        for block in list(self.network.modules()):
            if isinstance(block, torch.nn.Sequential) and isinstance(block[0], torch.nn.Conv2d):
                block[0] = torch.nn.utils.fuse_conv_bn_eval(block[0], block[1])
                block[1] = torch.nn.Identity()
        self.side = networks.find(name).size[0]
        cells = [
            (x, y, stride)
            for stride in (8, 16, 32)
            for y in range(self.side // stride)
            for x in range(self.side // stride)
        ]
        self.register_buffer("cells", torch.tensor(cells))

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        dtype = next(self.network.parameters()).dtype
        head = self.network(frames.flip(3).permute(0, 3, 1, 2).to(dtype)).float()
        centre = (head[..., :2] + self.cells[:, :2]) * self.cells[:, 2:]
        half = head[..., 2:4].exp() * self.cells[:, 2:] / 2
        best, classes = head[..., 5:].max(-1, keepdim=True)
        return torch.cat([centre - half, centre + half, best * head[..., 4:5], classes.float()], -1)


def as_cuda_graph(module: torch.nn.Module, frames: torch.Tensor) -> Callable[[], torch.Tensor]:
    compiled = torch.compile(module, dynamic=False)
    for _ in range(3):
        compiled(frames)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(frames)

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay


class Detector:
    def __init__(self, name: str, batch: int, device: str) -> None:
        module = Candidates(name).requires_grad_(False)
        module.to(device, memory_format=torch.channels_last)
        self._module = module  # A CUDA graph reads the weights, but does not keep them alive.
        self.side = module.side
        self._frames = torch.zeros(batch, self.side, self.side, 3, dtype=torch.uint8, device=device)
        self._staged = self._frames.cpu()
        if device == "cuda":
            self._staged = self._staged.pin_memory()
            self._candidates = as_cuda_graph(module.half(), self._frames)
        else:
            self._candidates = lambda: module(self._frames)
        self._waiting: queue.SimpleQueue[tuple[np.ndarray, Future]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def detect(self, frame: np.ndarray) -> Detections:
        scale = self.side / max(frame.shape[:2])
        if frame.shape[:2] != (self.side, self.side):
            frame = cv2.resize(frame, None, fx=scale, fy=scale)
            below, right = (self.side - size for size in frame.shape[:2])
            frame = cv2.copyMakeBorder(
                frame, 0, below, 0, right, cv2.BORDER_CONSTANT, value=[PADDING] * 3
            )
        answer: Future[Detections] = Future()
        self._waiting.put((frame, answer))
        found = answer.result()
        found[:, :4] /= scale
        return found

    def _serve(self) -> None:
        while True:
            batch = [self._waiting.get()]
            while len(batch) < len(self._frames) and not self._waiting.empty():
                batch.append(self._waiting.get())
            frames, answers = zip(*batch, strict=True)
            for answer, found in zip(answers, self._run(frames), strict=True):
                answer.set_result(found)

    def _run(self, frames: tuple[np.ndarray, ...]) -> list[Detections]:
        count = len(frames)
        np.stack(frames, out=self._staged.numpy()[:count])
        self._frames[:count].copy_(self._staged[:count], non_blocking=True)
        candidates = self._candidates()[:count]
        owners, cells = torch.nonzero(candidates[..., 4] > SCORE_THRESHOLD, as_tuple=True)
        rows = torch.cat([candidates[owners, cells], owners[:, None]], 1)
        groups = owners * CLASSES + rows[:, 5]
        kept = torchvision.ops.batched_nms(rows[:, :4], rows[:, 4], groups, IOU_THRESHOLD)
        found = rows[kept].cpu().numpy()
        return [found[found[:, 6] == index, :6] for index in range(count)]


def handlers(detector: Detector) -> grpc.GenericRpcHandler:
    def infer(request: Any) -> Any:
        data, shape = (
            np.frombuffer(request.raw_input_contents[0], np.uint8),
            request.inputs[0].shape,
        )
        frame = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) if len(shape) == 1 else data.reshape(shape)
        found = detector.detect(frame)
        response = pb.ModelInferResponse(id=request.id)
        for name, datatype, values in (
            ("boxes", "FP32", found[:, :4]),
            ("scores", "FP32", found[:, 4]),
            ("classes", "INT32", found[:, 5].astype(np.int32)),
        ):
            response.outputs.add(name=name, datatype=datatype, shape=values.shape)
            response.raw_output_contents.append(values.tobytes())
        return response

    def method(name: str, answer: Callable[[Any], Any]) -> grpc.RpcMethodHandler:
        return grpc.unary_unary_rpc_method_handler(
            lambda request, _: answer(request).SerializeToString(),
            getattr(pb, f"{name}Request").FromString,
        )

    frame = {"name": "frame", "datatype": "UINT8", "shape": [-1, -1, 3]}
    config = {"parameters": {"task": {"string_value": "detect"}}}
    answers = {
        "ModelInfer": infer,
        "ModelMetadata": lambda _: pb.ModelMetadataResponse(inputs=[frame]),
        "ModelConfig": lambda _: pb.ModelConfigResponse(config=config),
    }
    return grpc.method_handlers_generic_handler(
        "inference.GRPCInferenceService", {name: method(name, answers[name]) for name in answers}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", default="yolox-s", help="a YOLOX that networks.py names")
    parser.add_argument("--batch", type=int, default=1, help="smaller batches are padded to this")
    parser.add_argument("--port", type=int, default=0)
    arguments = parser.parse_args()
    # The requests' own threads fill the cores.
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    device = "cuda" if torch.cuda.is_available() else "cpu"
    detector = Detector(arguments.network, arguments.batch, device)
    options = [("grpc.max_receive_message_length", -1)]
    server = grpc.server(ThreadPoolExecutor(32), [handlers(detector)], options=options)
    port = server.add_insecure_port(f"127.0.0.1:{arguments.port}")
    server.start()
    print(f"grpc=127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
