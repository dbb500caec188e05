"""Takes a real GPU's free memory from under a busy server. Only what needs more may fail.

It needs the GPU to itself, and $CONVLANE_SHARED.
"""

import contextlib
import ctypes
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cases
import models
import numpy as np
from grpc import StatusCode
from harness import InferRequest, Server, refusal, save_model, wait_until

MIB = 1 << 20
IMAGE = np.ones((64, 64, 4), np.float32)
# Small both ways, with two tensors of 1 GiB in between.
HUNGRY = [
    {"upsample_nearest": {"scales": [128]}},
    {"max_pool": {"kernel": [3]}},
    {"max_pool": {"kernel": [1], "strides": [128]}},
]
HUNGRY_MODEL = "(float[134217728] x) => (float[134217728] y) { y = Neg(x) }"


@contextlib.contextmanager
def memory_taken():
    """Holds every block of 2 MiB that is free, and takes what is freed meanwhile when called."""
    cuda, context, blocks = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), []
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0

    def take():
        for size in (4096 * MIB, 256 * MIB, 16 * MIB, 2 * MIB):
            while (
                cuda.cuMemAlloc_v2(ctypes.byref(block := ctypes.c_uint64()), ctypes.c_size_t(size))
                == 0
            ):
                blocks.append(block)

    try:
        take()
        yield take
    finally:
        for block in blocks:
            cuda.cuMemFree_v2(block)


def watch(client, seed, stop):
    """A camera, all of whose replies must be right. Returns how many it got."""
    case, replies = cases.detect(np.random.default_rng(seed), client), 0
    message = InferRequest.FromString(case.data)
    while not stop.is_set():
        case.check(client.call_model(message))
        replies += 1
    return replies


def fill_and_free(server, folder):
    client = server.connect()
    with memory_taken() as take_more:
        for _ in range(3):
            error = refusal(client.run, IMAGE, *HUNGRY)
            assert error.code() == StatusCode.RESOURCE_EXHAUSTED, error.details()
            take_more()
            time.sleep(0.5)
        print("the request:", error.details())
        save_model(folder / "a-hungry.onnx", HUNGRY_MODEL)
        wait_until(lambda: "memory" in client.ask("RepositoryIndex").models[0].reason)
        print("the load:", client.ask("RepositoryIndex").models[0].reason)
        assert client.is_serving()
    np.testing.assert_array_equal(client.run(IMAGE, *HUNGRY), IMAGE)
    wait_until(lambda: client.ask("ModelReady", name="a-hungry").ready)


def main():
    stop = threading.Event()
    with tempfile.TemporaryDirectory() as folder:
        models.write_all(Path(folder), with_detector=True)
        flags = ["--models", folder, "--backend=cuda", "--reload-interval=0.1"]
        with Server(*flags) as server, ThreadPoolExecutor(8) as threads:
            cameras = [threads.submit(watch, server.connect(), seed, stop) for seed in range(8)]
            try:
                wait_until(
                    lambda: server.metric("convlane_batch_size_sum") > 1000 or cameras[0].done()
                )
                fill_and_free(server, Path(folder))
            finally:
                stop.set()
            print(f"{sum(camera.result() for camera in cameras)} frames were answered, all right")


if __name__ == "__main__":
    main()
