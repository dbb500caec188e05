"""Times the refusal past each limit, and sees how time and memory grow at ten times the usual size.

Exits with 1 if a refusal takes over 100 ms, or if a cost for each unit of work more than doubles.
"""

import argparse
import asyncio
import functools
import io
import resource
import struct
import sys
import tempfile
import time
from pathlib import Path

import grpc
import models
import numpy as np
import onnx
from harness import (
    INFERENCE,
    MESSAGES,
    UNLIMITED,
    Server,
    infer_request,
    pb,
    refusal,
    request,
    save_model,
    tensor,
    wait_until,
)
from PIL import Image
from test_client_faults import LARGE_REPLY, holds_nothing, stall

MIB = 1 << 20
MEMORY_CAP = 2048 * MIB
SLOWEST_REFUSAL = 0.1
WORST_GROWTH = 2
RUN, INFER = "/convlane.v1.Operations/Run", f"{INFERENCE}/ModelInfer"
LOAD = f"{INFERENCE}/RepositoryModelLoad"
FLAGS = ["--backend=cpu", "--model-control", "--reload-interval=0"]
FOCUS = {"focus": {}}
IMAGE = np.ones((8, 8, 4), np.float32)


def cpu_seconds(server):
    return time.clock_gettime(~server.process.pid << 3 | 2)  # As clock_getcpuclockid makes it.


def forget_peak(server):
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    return server.memory()


def jpeg(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG")
    return file.getvalue()


def jpeg_that_claims(width, height):
    file = jpeg(np.zeros((8, 8, 3), np.uint8))
    size = file.index(b"\xff\xc0") + 5
    return file[:size] + struct.pack(">HH", height, width) + file[size + 4 :]


def requests_past_limits():
    """(limit, method, message, words of the refusal)"""

    def upsample(scale):
        return request(IMAGE, {"upsample_nearest": {"scales": [scale]}})

    def frame(value, model="thumbnail"):
        return infer_request(model, frame=value)

    yield "--max-output", RUN, upsample(1500), "--max-output"
    yield "--max-tensor", RUN, upsample(2500), "--max-tensor"
    wide = {"weights": tensor(np.ones((2, 4, 300, 300), np.float32)), "pads": [3000]}
    yield "--max-work", RUN, request(IMAGE, {"convolve": wide}), "--max-work"
    for flag, side in (("--max-output", 600), ("--max-tensor", 1100)):
        x = np.ones((1, 1, side, side), np.float32)
        yield f"{flag}, a model", INFER, infer_request("widening", x=x), flag
    x = np.ones((1, 1, 2000, 2000), np.float32)
    yield "--max-work, 200 layers", INFER, infer_request("deep", x=x), "--max-work"
    yield "A tensor's elements", RUN, upsample(2**31 - 1), "elements"
    nine_axes = pb.Tensor(dtype="DATA_TYPE_FP32", shape=[1] * 9)
    yield "A tensor's axes", RUN, request(nine_axes, FOCUS), "9 axes"
    yield "Operations", RUN, request(IMAGE, *[FOCUS] * 257), "257"
    yield "Outside tensors' data", RUN, request(IMAGE, FOCUS, id="x" * 100 * MIB), "65536"
    typed = infer_request("guest")
    typed.inputs.add(name="x").contents.fp32_contents.extend([0.0] * (8 * MIB))
    yield "Outside raw_input_contents", INFER, typed, "raw"
    typed = infer_request("guest")
    typed.inputs.add(name="x").contents.bytes_contents.extend([b""] * (8 * MIB))
    yield "Fields in typed contents", INFER, typed, "4096"
    question = MESSAGES["inference.RepositoryModelLoadRequest"](model_name="x" * 100 * MIB)
    yield "A request about models", LOAD, question, "65536"
    yield "Top-level fields", RUN, request(IMAGE, *[FOCUS] * 100_000), "4096"
    yield "Frames", INFER, frame(np.zeros((33, 480, 640, 3), np.uint8)), "number of frames"
    yield "A frame's width", INFER, frame(np.zeros((8, 32769, 3), np.uint8)), "width"
    yield "A picture's pixels", INFER, frame(jpeg_that_claims(30_000, 30_000)), "pixels"
    # Below the default, at which the client's own copies of the message take over 100 ms.
    large = request(np.zeros((33, MIB), np.uint8), FOCUS)
    yield "--max-message", RUN, large, "larger than max", "--max-message=32MiB"


def files_past_limits(folder):
    """The same, for loads."""

    def load(name):
        return MESSAGES["inference.RepositoryModelLoadRequest"](model_name=name)

    def sparse(name, size):
        with open(folder / name, "wb") as file:
            file.truncate(size)

    sparse("huge.onnx", 1 << 31)
    yield "An ONNX file", LOAD, load("huge"), "the limit is"
    save_model(folder / "huge.onnx", models.SCALER, factor=[1])
    huge = onnx.load(folder / "huge.onnx")
    for name in "abc":
        weights = huge.graph.initializer.add(
            name=name, data_type=onnx.TensorProto.FLOAT, dims=[1 << 30]
        )
        weights.data_location = onnx.TensorProto.EXTERNAL
        weights.external_data.add(key="location", value="huge.data")
    sparse("huge.data", 1 << 32)
    (folder / "huge.onnx").write_bytes(huge.SerializeToString())
    yield "External data", LOAD, load("huge"), "external data; the limit"
    layers = " ".join(f"r{i + 1} = Relu(r{i})" for i in range(100_000))
    save_model(folder / "huge.onnx", f"(float[1] r0) => (float[1] r100000) {{ {layers} }}")
    yield "Nodes in a chain", LOAD, load("huge"), "more nodes than the limit"
    (folder / "huge.onnx").unlink()
    save_model(folder / "m.onnx", models.SCALER, factor=[1])
    sparse("m.pbtxt", 17 * MIB)
    yield "A settings file", LOAD, load("m"), "16 MiB"
    (folder / "m.pbtxt").write_text('label_filename: "labels.txt"')
    (folder / "labels.txt").write_text("x" * 16 * MIB)
    yield "A label's length", LOAD, load("m"), "256"
    (folder / "labels.txt").write_text("x\n" * 8 * MIB)
    yield "Labels", LOAD, load("m"), "262144"


def write_growing_models(folder):
    any_size = "(float[N, 1, H, W] x) => (float[N, C, H, W] y)"
    save_model(
        folder / "widening.onnx", any_size + "{ y = Conv(x, w) }", w=np.ones((1000, 1, 1, 1))
    )
    layers = "".join(
        f" c{i} = Conv<pads = [1, 1, 1, 1]>(r{i}, w) r{i + 1} = Relu(c{i})" for i in range(200)
    )
    graph = f"{any_size} {{ r0 = Conv(x, first) {layers} y = Conv(r200, last) }}"
    weights = {"first": (64, 1, 1, 1), "w": (64, 64, 3, 3), "last": (1, 64, 1, 1)}
    save_model(
        folder / "deep.onnx", graph, **{name: np.ones(shape) for name, shape in weights.items()}
    )


def best_seconds(call, data, words=""):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        error = refusal(call, data)
        times.append(time.perf_counter() - start)
        assert words in error.details(), error.details()
    return min(times)


def time_refusal(folder, name, method, message, words, *flags):
    with Server("--models", folder, *FLAGS, *flags) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        client, data = server.connect(), message.SerializeToString()
        client.run(IMAGE, FOCUS)
        before = forget_peak(server)
        whole = best_seconds(client.channel.unary_unary(method), data, words)
        memory = server.memory("VmHWM") - before
        # As many bytes as a message may have, refused at the first of them.
        sending = best_seconds(client.call_raw, bytes(len(data) - (2 * MIB if flags else 0)))
    print(f"| {name} | {whole * 1e3:.1f} | {sending * 1e3:.1f} | {memory / MIB:.0f} |")
    return whole - sending


def time_refusals(folder):
    print("| past the limit | whole call, ms | sending alone, ms | memory, MiB |")
    print("|---|--:|--:|--:|")
    write_growing_models(folder)
    seconds = [time_refusal(folder, *case) for case in requests_past_limits()]
    seconds += [time_refusal(folder, *case) for case in files_past_limits(folder)]
    return max(seconds) <= SLOWEST_REFUSAL


def time_dead_client(_folder):
    with Server("--backend=cpu") as server:
        cable, start = stall(server, LARGE_REPLY, streaming=False), time.monotonic()
        wait_until(lambda: time.sleep(1) or holds_nothing(server))
        print(
            f"A client that went dead mid-reply was dropped after {time.monotonic() - start:.0f} s."
        )
        cable.cut()
    return True


def send_frames(make_message, _folder, server, pixels):
    height = round((pixels * 9 / 16) ** 0.5)
    ramp = np.add.outer(np.arange(height), np.arange(pixels // height)).astype(np.uint8)
    message = make_message(np.dstack([ramp] * 3))
    client = server.connect()
    for _ in range(3):
        (client.call if isinstance(message, pb.RunRequest) else client.call_model)(message)


def load_models(folder, server, count):
    layers = "".join(f" c{i} = Conv(r{i}, w{i}) r{i + 1} = Relu(c{i})" for i in range(8))
    weights = {f"w{i}": np.full((64, 64, 3, 3), i) for i in range(8)}
    graph = f"(float[1, 64, 32, 32] r0) => (float[1, 64, 16, 16] r8) {{ {layers} }}"
    client = server.connect()
    for index in range(count):
        save_model(folder / f"copy-{index}.onnx", graph, **weights)
        client.ask("RepositoryModelLoad", model_name=f"copy-{index}")
        client.infer(f"copy-{index}", r0=np.ones((1, 64, 32, 32), np.float32))
    for file in folder.glob("copy-*"):
        file.unlink()


def open_streams(_folder, server, count):
    """Each on its own connection, and all open at once."""
    data = infer_request("thumbnail", frame=np.zeros((120, 160, 3), np.uint8)).SerializeToString()
    read = MESSAGES["inference.ModelStreamInferResponse"].FromString

    async def send_one(stream):
        await stream.write(data)
        assert not (await stream.read()).error_message

    async def send_all():
        channels = [grpc.aio.insecure_channel(server.address, UNLIMITED) for _ in range(count)]
        method = f"{INFERENCE}/ModelStreamInfer"
        streams = [channel.stream_stream(method, None, read)() for channel in channels]
        for _ in range(5):
            await asyncio.gather(*map(send_one, streams))
        await asyncio.gather(*(channel.close() for channel in channels))

    asyncio.run(send_all())


def frames(make_message):
    return functools.partial(send_frames, make_message), 1920 * 1080, 7680 * 4320


BLUR = {"filter": {"taps": tensor(np.ones((5, 5), np.float32))}}
GROWTH = {
    "A filter, 1080p and 8K": frames(lambda x: request(x, BLUR, result_type="DATA_TYPE_UINT8")),
    "A model at the frame's size": frames(lambda x: infer_request("negative", frame=x)),
    "A model of fixed size": frames(lambda x: infer_request("thumbnail", frame=x)),
    "The same, as JPEG": frames(lambda x: infer_request("thumbnail", frame=jpeg(x))),
    "10 and 100 models": (load_models, 10, 100),
    "100 and 1,000 streams": (open_streams, 100, 1000),
}


def measure_growth(folder):
    print("| work | times the work | CPU time, ms | times | memory, MiB | times |")
    print("|---|--:|--:|--:|--:|--:|")
    worst = 0
    for name, (work, usual, large) in GROWTH.items():
        costs = []
        for size in (usual, large):
            with Server("--models", folder, *FLAGS) as server:
                memory, seconds = forget_peak(server), cpu_seconds(server)
                work(folder, server, size)
                costs.append(
                    [(cpu_seconds(server) - seconds) * 1e3, (server.memory("VmHWM") - memory) / MIB]
                )
        pairs = list(zip(*costs, strict=True))
        cells = " | ".join(f"{low:.0f}, {high:.0f} | {high / low:.1f}" for low, high in pairs)
        print(f"| {name} | {large / usual:.0f} | {cells} |")
        worst = max(worst, *(high / low * usual / large for low, high in pairs))
    return worst <= WORST_GROWTH


def main():
    measures = {
        "refusals": time_refusals,
        "growth": measure_growth,
        "dead-client": time_dead_client,
    }
    parser = argparse.ArgumentParser("./dev limits", description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=measures)
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    failed = []
    for name, measure in measures.items():
        if options.only not in (None, name):
            continue
        with tempfile.TemporaryDirectory() as folder:
            models.write_all(Path(folder), with_detector=False)
            if not measure(Path(folder)):
                failed.append(name)
        print()
    sys.exit(f"out of bounds: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
