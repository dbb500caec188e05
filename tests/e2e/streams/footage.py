"""Makes video with PyAV, and sends it in the protocol's own messages."""

import queue
from dataclasses import dataclass, field
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import Interpolation
from harness import (
    INFERENCE,
    MESSAGES,
    PATIENCE_SECONDS,
    SHARED,
    InferRequest,
    infer_request,
    save_model,
)

PERIOD_US = 40_000
GOP = 10
FULL_RANGE = 2
START_CODE = b"\0\0\1"
EXACT = Interpolation.POINT | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


@dataclass
class Packet:
    data: bytes
    index: int  # In display order.
    is_key: bool
    parameters: dict = field(default_factory=dict)


@dataclass
class Reply:
    id: str
    error: str
    parameters: dict
    outputs: dict

    @property
    def index(self):
        return self.parameters["time_us"] // PERIOD_US

    @property
    def state(self):
        if self.error or self.parameters.get("damaged"):
            return self.error or "damaged"
        return self.parameters.get("skipped", "answered")


def scene(index, width, height):
    """A texture that drifts, so that pictures refer to one another."""
    y, x = np.mgrid[:height, :width]
    x, y = x + 2 * index, y + index
    waves = [np.sin(x / 5) * np.cos(y / 7), np.sin((x + y) / 11), np.cos(x * y / 300)]
    return np.uint8(128 + 100 * np.stack(waves, -1))


def encode(codec, frames=3 * GOP, size=(128, 96), tuning="", pixels="yuv420p", **colour):
    """With two B-frames between others, and a closed group every GOP frames, unless tuned."""
    library = {"h264": "x264", "h265": "x265"}[codec]
    encoder = av.CodecContext.create(f"lib{library}", "w")
    encoder.width, encoder.height = size
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = pixels, Fraction(1, 25), 1
    for name, value in colour.items():
        setattr(encoder, name, value)
    usual = f"keyint={GOP}:min-keyint={GOP}:scenecut=0:bframes=2:b-adapt=0:open-gop=0"
    if codec == "h265":
        usual += ":log-level=none:pools=none:frame-threads=1:ctu=16:repeat-headers=1:info=0"
    encoder.options = {"preset": "veryfast", f"{library}-params": f"{usual}:{tuning}".strip(":")}
    packets = []
    for index in range(frames):
        frame = av.VideoFrame.from_ndarray(scene(index, *size), "rgb24").reformat(format=pixels)
        frame.pts = index
        packets += encoder.encode(frame)
    packets += encoder.encode(None)
    return [Packet(bytes(each), each.pts, each.is_keyframe, {"codec": codec}) for each in packets]


def read_clip(name):
    path = SHARED / "data/videos" / name
    if not path.exists():
        pytest.skip(f"{path} is missing")
    with av.open(path) as file:
        video = file.streams.video[0]
        convert = av.BitStreamFilterContext(f"{video.name}_mp4toannexb", video)
        found = [out for each in file.demux(video) if each.size for out in convert.filter(each)]
        codec = {"h264": "h264", "hevc": "h265"}[video.name]
    places = {pts: index for index, pts in enumerate(sorted(each.pts for each in found))}
    return [Packet(bytes(p), places[p.pts], p.is_keyframe, {"codec": codec}) for p in found]


def rgb_of(frame):
    """FFmpeg's colours, where each pixel takes the chroma of its block."""
    if not frame.format.name.startswith("gray"):
        deep = frame.format.components[0].bits > 8
        full = av.VideoFrame(frame.width, frame.height, "yuv444p10le" if deep else "yuv444p")
        full.colorspace, full.color_range = frame.colorspace, frame.color_range

        def view(plane):
            rows = np.frombuffer(plane, "u2" if deep else "u1").reshape(plane.height, -1)
            return rows[:, : plane.width]

        for small, large in zip(frame.planes, full.planes, strict=True):
            down, across = large.height // small.height, large.width // small.width
            view(large)[:] = view(small).repeat(down, 0).repeat(across, 1)
        frame = full
    return frame.reformat(format="rgb24", interpolation=EXACT, threads=1).to_ndarray()


def decode(packets):
    """Yields FFmpeg's RGB pictures, in display order."""
    name = {"h264": "h264", "h265": "hevc"}[packets[0].parameters["codec"]]
    decoder = av.CodecContext.create(name, "r")
    decoder.thread_count = 1
    for packet in [*(av.Packet(each.data) for each in packets), None]:
        for frame in decoder.decode(packet):
            yield rgb_of(frame)


def distance(a, b):
    assert a.shape == b.shape
    return int((np.maximum(a, b) - np.minimum(a, b)).max())


def with_parameters(message, **parameters):
    kinds = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}
    for name, value in parameters.items():
        setattr(message.parameters[name], kinds[type(value)], value)
    return message


def request_of(model, packet, **parameters):
    message = infer_request(model, packet=packet.data)
    message.id = str(packet.index)
    every = {"time_us": packet.index * PERIOD_US} | packet.parameters | parameters
    return with_parameters(message, **every)


def reply_of(message):
    response = message.infer_response
    types = {"FP32": "f4", "UINT8": "u1", "INT32": "i4", "INT64": "i8", "BOOL": "?"}
    outputs = {
        output.name: np.frombuffer(data, types[output.datatype]).reshape(output.shape)
        for output, data in zip(response.outputs, response.raw_output_contents, strict=True)
        if output.datatype != "BYTES"
    }
    parameters = {
        name: getattr(value, value.WhichOneof("parameter_choice"))
        for name, value in response.parameters.items()
    }
    return Reply(response.id, message.error_message, parameters, outputs)


def call(client, requests, **options):
    return client.channel.stream_stream(
        f"{INFERENCE}/ModelStreamInfer",
        InferRequest.SerializeToString,
        MESSAGES["inference.ModelStreamInferResponse"].FromString,
    )(iter(requests), PATIENCE_SECONDS, **options)


def exchange(client, requests):
    return [reply_of(message) for message in call(client, requests)]


def play(client, packets, model="mirror", **parameters):
    """Checks that each packet has one reply, and that pictures come in display order."""
    replies = exchange(client, (request_of(model, packet, **parameters) for packet in packets))
    assert sorted(reply.id for reply in replies) == sorted(str(each.index) for each in packets)
    assert all(reply.id == str(reply.index) for reply in replies if not reply.error)
    shown = [reply.index for reply in replies if "width" in reply.parameters]
    assert shown == sorted(shown)
    return replies


class OpenStream:
    def __init__(self, client):
        self._requests = queue.SimpleQueue()
        self.call = call(client, iter(self._requests.get, None))

    def send(self, *requests):
        for request in requests:
            self._requests.put(request)

    def receive(self):
        return reply_of(next(self.call))

    def close(self):
        self._requests.put(None)
        return [reply_of(message) for message in self.call]

    def cancel(self):
        self.call.cancel()
        self._requests.put(None)


def save_mirror(folder):
    """Answers a frame with its pixels."""
    graph = "(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Relu(x) }"
    save_model(folder / "mirror.onnx", graph, "frames {} image {}")
